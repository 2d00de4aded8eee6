"""Generated REST requests, gRPC messages and damaged files. It stops at the first fault."""

import argparse
import tempfile
from pathlib import Path

from testbed import fuzzing
from testbed.served_models import demo_tables, flow_history, train_served_models
from testbed.servers import Server, publish, state_at

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rest", type=int, default=300, help="cases for each route and mode")
    parser.add_argument("--grpc", type=int, default=500, help="cases for each method")
    parser.add_argument("--files", type=int, default=15_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    tables = demo_tables()
    with tempfile.TemporaryDirectory() as folder:
        for name, model in train_served_models(tables, flow_history()).items():
            publish(state_at(Path(folder)), name, model)
        # No worker takes the jobs that are submitted.
        with Server(Path(folder), "--no-worker", "--most-jobs", 10**6) as server:
            fuzzing.prepare(server, tables)
            try:
                for part, run in {
                    "files": lambda: fuzzing.fuzz_readers(options.files, options.seed),
                    "gRPC": lambda: fuzzing.fuzz_grpc(server, options.grpc, options.seed),
                    "REST": lambda: fuzzing.fuzz_rest(server, options.rest, options.seed),
                }.items():
                    counts = run()
                    print(f"{part}: {counts.total():,} cases, {dict(counts)}", flush=True)
            finally:
                print(*(line for line in server.logs() if line["level"] != "INFO"), sep="\n")
