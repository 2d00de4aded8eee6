import argparse
import os
import signal
import subprocess
import tempfile
import timeit
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from time import process_time
from typing import Any, NamedTuple

import httpx
import numpy as np
import psutil

import tailrace
from benchmarks.service.load import Cost, cost, medians
from benchmarks.serving import workloads
from benchmarks.serving.environments import REQUIREMENTS, environment
from tailrace.tasks.quantile.schema import QuantileQuery
from testbed.servers import Server, free_ports, publish, state_at, until


class Running(NamedTuple):
    name: str
    batched: bool
    process: psutil.Process
    port: int
    grpc_port: int


def main() -> None:
    parser = argparse.ArgumentParser(description=workloads.__doc__)
    parser.add_argument("--peers", nargs="*", choices=REQUIREMENTS, default=list(REQUIREMENTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--model", help="a saved quantile model of 16 columns, instead of training")
    options = parser.parse_args()
    model = tailrace.load(options.model) if options.model else _train()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model.save(folder)
        publish(state_at(folder / "home"), "bench", model)
        servers = []
        for name, key in (("tailrace", workloads.KEY), ("keyless", "")):
            ours = stack.enter_context(Server(folder / "home", "--no-worker", TAILRACE_API_KEY=key))
            servers.append(Running(name, True, ours.process, ours.port, ours.grpc_port))
        for peer in options.peers:
            # KServe batches only in a sidecar of its Kubernetes operator.
            for batched in (False,) if peer == "kserve" else (False, True):
                servers.append(stack.enter_context(_peer(peer, batched, folder)))
        for workload in workloads.WORKLOADS:
            _compare(workload, servers, model, options.rounds, options.seconds)


def _train() -> Any:
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (5000, workloads.COLUMNS))
    y = (2 + np.tanh(2 * x[:, 0])) * random.standard_t(4, len(x))
    data = np.column_stack([x, y])
    return tailrace.train(data, task="quantile", method="eqrn", target=workloads.COLUMNS)


@contextmanager
def _peer(name: str, batched: bool, folder: Path) -> Iterator[Running]:
    ports, log = free_ports(3), folder / f"{name}-{batched}.log"
    settings = {
        "BENCH_GRAPH": str(folder / "model.onnx"),
        "BENCH_BATCHED": str(int(batched)),
        "BENCH_PORTS": " ".join(map(str, ports)),
        "ORT_DISABLE_TELEMETRY": "1",
        "OTEL_SDK_DISABLED": "true",
    }
    with log.open("w") as output:
        process = psutil.Popen(
            [environment(name) / "bin/python", Path(__file__).parent / f"peers/on_{name}.py"],
            env=os.environ | settings,
            cwd=folder,
            stdout=output,
            stderr=subprocess.STDOUT,
            process_group=0,
        )

    def answers() -> bool:
        assert process.poll() is None, log.read_text()
        path = "/" if name == "mosec" else "/v2/models/bench/ready"
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{ports[0]}{path}", trust_env=False).is_success
        return False

    try:
        until(answers, 60, 0.3)
        sockets = [c for p in (process, *process.children(True)) for c in p.net_connections()]
        addresses = {c.laddr.ip.removeprefix("::ffff:") for c in sockets if c.status == "LISTEN"}
        assert addresses == {"127.0.0.1"}, f"{name} listens on {addresses}"
        yield Running(name, batched, process, *ports[:2])
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _microseconds(call: Callable[[], object]) -> float:
    return 1e6 * timeit.timeit(call, timer=process_time, number=300) / 300


def _compare(
    workload: workloads.Workload, servers: list[Running], model: Any, rounds: int, seconds: int
) -> None:
    """Measure the servers in turn. Each peer is shown with batching on or off, as is cheaper."""
    costs: dict[Running, list[Cost]] = defaultdict(list)
    rows, query = workloads.rows_for(workload), QuantileQuery.checked(workloads.QUERY)
    batch, graph_times, call_times = rows.astype(np.float32), [], []
    for _ in range(rounds):
        run_graph = partial(model.runtime.run, batch)
        graph_times.append(_microseconds(run_graph))
        call_times.append(
            _microseconds(lambda: model.answer_table(model.encoder.table(rows), query))
        )
        for server in servers:
            if workload.form in workloads.FORMS[server.name]:
                load = partial(
                    workloads.run, server.name, server.port, server.grpc_port, workload, seconds
                )
                costs[server].append(cost(server.process, load))
    graph = float(np.median(graph_times))
    print(f"\n{workload}; the graph alone takes {graph:,.0f} us", end="")
    print(f", and Tailrace's whole answer in Python {np.median(call_times):,.0f} us")
    best = {
        name: min(medians(found) for server, found in costs.items() if server.name == name)
        for name in dict.fromkeys(server.name for server in costs)
    }
    ours = best["tailrace"].cpu_us
    for name, found in best.items():
        ratio = f"{found.cpu_us / ours:5.2f}x Tailrace"
        if workload.rows > 1:
            ratio += f", {(found.cpu_us - graph) / (ours - graph):4.1f}x net of the graph"
        print(f"  {name:9}{found}   {ratio * (name != 'tailrace')}", flush=True)


if __name__ == "__main__":
    main()
