"""Offer five times what a server can answer, and time the requests that it accepts.

The load is open-loop: requests are sent on a fixed schedule, and timed from when they were due.
"""

import argparse
import asyncio
import itertools
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import orjson
import uvloop

from benchmarks.service.costs import on_one_core, publish_demo_models

_ONSET_SECONDS = 5
_MOST_CONNECTIONS = 8000

RANDOM = np.random.default_rng(0)


def post(path: str, body: object) -> bytes:
    content = orjson.dumps(body)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n"
    return head.encode() + content


def repeated(request: bytes) -> Callable[[], bytes]:
    return lambda: request


def new_fit() -> bytes:
    maxima = RANDOM.gumbel(100, 20, 60).round(3).tolist()
    return post("/v1/return-levels", {"values": maxima, "distribution": "gev"})


ROWS = RANDOM.gamma(4, 10, (1000, 5)).round(1)
WORKS = {
    "scores of 1,000 rows": repeated(post("/v1/models/anomaly/score", {"rows": ROWS.tolist()})),
    "quantiles of 1,000 rows": repeated(
        post(
            "/v1/models/quantile/quantiles",
            {"rows": (ROWS[:, :1] / 200).round(3).tolist(), "probabilities": [0.99, 0.999]},
        )
    ),
    "summaries of 2,000 scenarios": repeated(
        post("/v1/models/scenario/scenarios", {"n": 2000, "summary": True})
    ),
    "new fits": new_fit,
}
PROBE = b"GET /health/ready HTTP/1.1\r\nHost: localhost\r\n\r\n"


class Caller:
    def __init__(self, port: int) -> None:
        self._port, self._idle = port, []
        self._room = asyncio.Semaphore(_MOST_CONNECTIONS)

    async def send(self, request: bytes) -> int:
        async with self._room:
            idle = self._idle
            reader, writer = (
                idle.pop() if idle else await asyncio.open_connection("127.0.0.1", self._port)
            )
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.partition(b"content-length: ")[2].split(b"\r")[0]))
            idle.append((reader, writer))
            return int(head[9:12])


async def capacity(caller: Caller, make: Callable[[], bytes]) -> float:
    async def ask_until(ends: float) -> int:
        for count in itertools.count(1):
            assert await caller.send(make()) == 200
            if time.perf_counter() > ends:
                return count
        raise AssertionError

    await ask_until(time.perf_counter() + 1)
    ends = time.perf_counter() + 3
    return sum(await asyncio.gather(*(ask_until(ends) for _ in range(8)))) / 3


async def overload(port: int, name: str, seconds: int) -> None:
    caller, make, results = Caller(port), WORKS[name], []
    most = await capacity(caller, make)
    started = time.perf_counter()

    async def one(request: bytes, due: float) -> None:
        status = await caller.send(request)
        kind = "probe" if request is PROBE else status
        results.append((kind, due - started, time.perf_counter() - due))

    async with asyncio.TaskGroup() as group:
        for at in range(int(5 * most * seconds)):
            due = started + at / (5 * most)
            if (wait := due - time.perf_counter()) > 0 or at % 20 == 0:
                await asyncio.sleep(max(0, wait))
            group.create_task(one(make(), due))
            if at % int(most) == 0:
                group.create_task(one(PROBE, due))

    def p99(kind: object, since: float) -> str:
        times = [took for found, at, took in results if found == kind and at >= since]
        return f"{1e3 * np.quantile(times, 0.99):,.0f} ms"

    counts = Counter(kind for kind, _, _ in results)
    print(
        f"{name}: capacity {most:,.0f}/s; of {5 * most:,.0f}/s offered "
        f"{counts[200] / seconds:,.0f}/s were accepted. "
        f"p99 {p99(200, _ONSET_SECONDS)} after the first {_ONSET_SECONDS} s, "
        f"{p99(200, 0)} with them; probes {p99('probe', _ONSET_SECONDS)}. {dict(counts)}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=15)
    parser.add_argument("--home", type=Path, help="keep the trained models here for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        publish_demo_models(home := options.home or Path(scratch))
        for name in WORKS:
            with on_one_core(home) as server:
                uvloop.run(overload(server.port, name, options.seconds))
