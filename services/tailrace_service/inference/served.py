"""One loaded version of a model, which coalesces the requests that are ready into one run."""

import asyncio
import threading
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from time import monotonic, perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from tailrace.bundle.pieces import in_pieces
from tailrace.errors import InputError
from tailrace.schema import Options
from tailrace.tasks.scenario.schema import ScenarioQuery
from tailrace_service.api import limits
from tailrace_service.api.fields import require_netcdf, to_netcdf
from tailrace_service.api.questions import (
    FORECAST,
    SCORE,
    Columns,
    RowOperation,
    ScoreOptions,
    require_task,
    runs_whole,
)
from tailrace_service.api.scenarios import draw_scenarios
from tailrace_service.errors import UnavailableError
from tailrace_service.inference import metrics
from tailrace_service.inference.pressure import PRESSURE
from tailrace_service.inference.threads import computed, computing, finishing, fitting
from tailrace_service.state.registry import Version

if TYPE_CHECKING:
    from tailrace.bundle.model import Model

# A run expected to take longer than this leaves the loop. Going to a thread costs about 0.1 ms.
_LOOP_SECONDS = 0.002
_LOOP_VALUES = 65536
_PIECE_VALUES = 2**18
_TIMED_ROWS = 256
_QUIET_TICKS = 8
_ENOUGH_REQUESTS = 16
_GATHER_SECONDS = 0.005
_SESSION_BYTES = 4 * 10**6


class _Batch:
    """Checked requests that ask one question."""

    def __init__(self, operation: RowOperation, options: Options, room: int) -> None:
        self.operation, self.options, self.room = operation, options, room
        self.opened = perf_counter()
        self.tables: list[np.ndarray] = []
        self.answers: list[asyncio.Future[Columns]] = []


class Served:
    def __init__(self, name: str, stored: Version, model: "Model") -> None:
        self.name, self.stored, self.version, self.model = name, stored, stored.version, model
        self.size = _SESSION_BYTES + 3 * len(model.graph)
        """An estimate: the graph's bytes, the runtime's copy, and its weights packed for speed."""
        self.last_used = monotonic()
        model.warm()
        self._loop_rows = 1
        self._note_speed(_TIMED_ROWS, model.runtime.seconds(_TIMED_ROWS))
        # By the identity of the options, which `checked_options` keeps for a repeated question.
        self._batches: dict[int, _Batch] = {}
        self._count_run = metrics.RUNS.labels(name).inc
        self._count_rows = metrics.ROWS.labels(name).inc
        if model.manifest.task == SCORE.task:
            self._count_alarms = metrics.ALARMS.labels(name).inc
            self._count_stated = metrics.STATED_ALARMS.labels(name).inc

    def require(self, operation: RowOperation) -> "Served":
        require_task(self.name, self.model, operation.task, operation.name)
        return self

    def ask(
        self, operation: RowOperation, options: Options, table: np.ndarray
    ) -> asyncio.Future[Columns]:
        """The answer for rows from `model.encoder.table`. Checked rows cannot fail a shared run."""
        batch = self._batches.get(id(options))
        if batch is None or batch.operation is not operation or len(table) > batch.room:
            width, whole = operation.width(self.model, options), runs_whole(self.model, options)
            batch = _Batch(operation, options, min(self._loop_rows, _LOOP_VALUES // width))
            if len(table) > batch.room:
                limits.require_at_most(width * len(table), limits.ANSWER_VALUES, "an answer's size")
                piece = len(table) if whole else max(1, _PIECE_VALUES // width)
                return computing(in_pieces, partial(self._run_timed, batch), table, piece)
            if not whole:
                self._batches[id(options)] = batch
            asyncio.get_running_loop().call_soon(self._gather, batch, 1, 0)
        answer: asyncio.Future[Columns] = asyncio.Future()
        batch.tables.append(table)
        batch.answers.append(answer)
        batch.room -= len(table)
        return answer

    async def scenarios(
        self, query: ScenarioQuery, most_values: int = limits.STREAMED_VALUES
    ) -> tuple[dict[str, Any], Iterator[np.ndarray]]:
        """The first block is drawn here, while a refusal can still be sent. Cancelling stops it."""
        require_task(self.name, self.model, "scenario", "drawing scenarios")
        model: Any = self.model
        width, cancelled = len(model.encoder.names), threading.Event()
        limits.require_at_most(query.n * width, most_values, "the number of scenario values")

        def check() -> None:
            if cancelled.is_set():
                raise UnavailableError("the caller has gone")

        def begin() -> tuple[dict[str, Any], Iterator[np.ndarray]]:
            tried = model.work(query) * width
            limits.require_at_most(tried, limits.TRIED_VALUES, "the number of values to try")
            head, blocks = draw_scenarios(model, self.version, query, check)
            return head, chain([*islice(blocks, 1)], blocks)

        try:
            drawn = await (fitting if query.conditioned or query.summary else computing)(begin)
        except asyncio.CancelledError:
            cancelled.set()
            raise
        self._count_rows(query.n)
        return drawn

    async def ask_netcdf(
        self, operation: RowOperation, options: Options, table: np.ndarray, given: Any
    ) -> bytes:
        """`given` is what `table` was made from, and lends the answer its times."""
        require_netcdf(self.model, len(table))
        columns = await self.ask(operation, options, table)
        return await finishing(to_netcdf, self.model, self.version, columns, given)

    async def scenarios_netcdf(self, query: ScenarioQuery) -> tuple[dict[str, Any], bytes]:
        require_netcdf(self.model, query.n)
        head, rows = await self.scenarios_whole(query)
        about = {name: value for name, value in head.items() if name != "grid"}
        return head, await finishing(to_netcdf, self.model, self.version, rows, about)

    async def scenarios_whole(self, query: ScenarioQuery) -> tuple[dict[str, Any], np.ndarray]:
        if query.summary:
            raise InputError("a summary has no rows: ask for it as JSON")
        head, blocks = await self.scenarios(query, limits.ANSWER_VALUES)
        return head, np.concatenate([block async for block in computed(blocks)])

    def _gather(self, batch: _Batch, seen: int, quiet_ticks: int) -> None:
        """Run the batch once a few ticks in a row have brought it nothing.

        grpc.aio takes several ticks to hand over each call that is ready, so one tick alone would
        find one call. On an idle loop these ticks pass in microseconds.
        """
        requests = len(batch.tables)
        quiet_ticks = quiet_ticks + 1 if requests == seen else 0
        if (
            quiet_ticks < _QUIET_TICKS
            and requests < _ENOUGH_REQUESTS
            and perf_counter() - batch.opened < _GATHER_SECONDS
        ):
            asyncio.get_running_loop().call_soon(self._gather, batch, requests, quiet_ticks)
        else:
            self._flush(batch)

    def _flush(self, batch: _Batch) -> None:
        if self._batches.get(id(batch.options)) is batch:
            del self._batches[id(batch.options)]
        tables = batch.tables
        try:
            PRESSURE.check(batch.opened)
            columns = self._run(batch, np.concatenate(tables) if len(tables) > 1 else tables[0])
        except Exception as error:
            for answer in batch.answers:
                if not answer.cancelled():
                    answer.set_exception(error)
            return
        start, named = 0, columns.items()
        for table, answer in zip(tables, batch.answers, strict=True):
            end = start + len(table)
            if not answer.cancelled():
                answer.set_result({name: values[start:end] for name, values in named})
            start = end

    def _run_timed(self, batch: _Batch, table: np.ndarray) -> Columns:
        started = perf_counter()
        columns = self._run(batch, table)
        if batch.operation is not FORECAST:  # Which runs one row, however long its history.
            self._note_speed(len(table), perf_counter() - started)
        return columns

    def _note_speed(self, rows: int, seconds: float) -> None:
        """The best seen counts, since a model may have been loaded on a busy machine."""
        self._loop_rows = max(self._loop_rows, int(rows * _LOOP_SECONDS / seconds))

    def _run(self, batch: _Batch, table: np.ndarray) -> Columns:
        self._count_run()
        self._count_rows(len(table))
        columns = batch.operation.run(self.model, table, batch.options)
        if isinstance(batch.options, ScoreOptions):
            self._count_alarms(int(np.count_nonzero(columns["anomaly"])))
            self._count_stated(len(table) * batch.options.false_alarm_rate)
        return columns
