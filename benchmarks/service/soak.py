"""Send every kind of request to one server for a long time, and track its memory."""

import argparse
import itertools
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from tailrace_service.stubs import tailrace_pb2 as pb
from testbed.served_models import demo_tables, flow_history, train_served_models
from testbed.servers import Redis, Server, publish, state_at

KEY = {"authorization": "Bearer a-key-for-this-run"}


def one_round(server: Server, at: int, air: str, random: np.random.Generator) -> None:
    """Data, seeds and events are new each time, so that every cache fills and evicts."""
    rows = random.gamma(4, 10, (int(random.integers(1, 500)), 5))
    server.post("/v1/models/air-anomalies/score", rows=rows.tolist(), explain=at % 5 == 0)
    request = pb.ScoreRequest(name="air-anomalies", packed_rows=rows.tobytes())
    server.grpc.Score(request, metadata=[*KEY.items()])
    server.post("/v1/models/air-anomalies/score", 422, rows=[[at]])
    server.post("/v1/models/waves/quantiles", rows=[[0.1]], probabilities=[random.random()])
    server.post("/v1/models/heights/predict", rows=random.random((20, 1)).tolist())
    server.post("/v1/models/air-scenarios/scenarios", n=200)
    for _ in range(3):
        server.post("/v1/return-levels", values=random.gumbel(size=50).tolist(), distribution="gev")
    path, values = f"/v1/streams/s{at % 20}", random.gumbel(size=1000).tolist()
    server.call("PUT", path)
    headers = {"Idempotency-Key": str(at)}
    server.call("POST", f"{path}/observations", json={"values": values}, headers=headers)
    if at % 10 == 0:
        server.post("/v1/models/air-scenarios/scenarios", n=100, period=200 + at, summary=True)
        with server.http.stream("GET", f"{path}/events") as events:
            next(events.iter_lines())
        server.call("PUT", "/v1/models/waves/live", json={"version": 1 + at // 10 % 2})
        server.http.get("/metrics").raise_for_status()
    if at % 50 == 0:
        server.call("PUT", "/v1/datasets/air", content=f"{air}{at},1,1,1,1\n")
        server.post("/v1/return-levels", dataset="air", column="NO", distribution="gpd")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--warm-up", type=int, default=5, help="minutes before those")
    parser.add_argument("--rounds", type=float, default=2, help="a second, of 11 requests or more")
    options = parser.parse_args()
    tables, random = demo_tables(), np.random.default_rng(0)
    models, air = train_served_models(tables, flow_history()), tables["air"].to_csv(index=False)
    with tempfile.TemporaryDirectory() as folder, Redis(folder) as redis:
        for name in [*models, "waves"]:
            publish(state_at(Path(folder), redis.url), name, models[name])
        key = {"TAILRACE_API_KEY": KEY["authorization"].split()[1]}
        with Server(Path(folder), "--no-worker", redis_url=redis.url, **key) as server:
            server.http.headers.update(KEY)
            rounds, sizes = itertools.count(), []
            for minute in range(-options.warm_up, options.minutes):
                ends, samples = time.monotonic() + 60, []
                while (started := time.monotonic()) < ends:
                    one_round(server, next(rounds), air, random)
                    family = [server.process, *server.process.children()]
                    samples.append(sum(process.memory_info().rss for process in family) / 1e6)
                    time.sleep(max(0, started + 1 / options.rounds - time.monotonic()))
                sizes.append(median(samples))
                print(f"minute {minute + 1}: {sizes[-1]:.1f} MB", flush=True)
            kept, count = sizes[options.warm_up :], server.metric("tailrace_requests_total")
    print(f"{count:,.0f} requests; the minutes span {max(kept) / min(kept) - 1:.1%}")
