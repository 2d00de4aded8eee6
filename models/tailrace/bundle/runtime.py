"""Running a graph where it is fastest for the size of the batch."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from onnxruntime.datasets import get_example

from tailrace.bundle.agreement import are_small, row_errors
from tailrace.bundle.devices import open_session, operators_on_cpu
from tailrace.bundle.pieces import Arrays, in_pieces
from tailrace.errors import InputError

# A GPU must win by more than the noise of a few timings.
_GPU_MARGIN = 0.8
# A model's batch size is chosen for a CPU's cache, and would leave a GPU idle.
_PIECES_AT_ONCE = 16
_PROBED_ROWS = 256
# All WebGPU sessions share one command queue, and a GPU runs one batch at a time anyway.
_GPU_TURN = threading.Lock()


def check_device(device: str) -> None:
    """Raise `InputError` if `device` cannot run a graph, so that a server fails at its start."""
    if device not in ("auto", "cpu"):
        open_session(Path(get_example("sigmoid.onnx")).read_bytes(), device)


@cache
def usable_gpu() -> str | None:
    for device in ("cuda", "webgpu"):
        with suppress(InputError):
            check_device(device)
            return device
    return None


class Runtime:
    """One loaded graph. `run` may be called from several threads at once."""

    def __init__(self, graph: bytes, device: str, rows_per_run: int) -> None:
        self.device = "cpu" if device == "auto" else device
        """Where the largest batches run."""
        self.device_from_rows = 1
        """Smaller batches than this run on the CPU."""
        self._cpu_rows = rows_per_run
        self._small = self._large = open_session(graph, self.device)
        (given,) = self._small.get_inputs()
        self._input, self._row_shape = given.name, given.shape[1:]
        self._outputs = [output.name for output in self._small.get_outputs()]
        if device == "auto" and (gpu := usable_gpu()):
            with suppress(Exception):  # Whatever a GPU fails at, the CPU can do.
                self._use_where_faster(graph, gpu)
            if self.device == "cpu":
                self._large = self._small

    @property
    def rows_per_run(self) -> int:
        return self._cpu_rows * (1 if self.device == "cpu" else _PIECES_AT_ONCE)

    def run(self, batch: np.ndarray) -> Arrays:
        if self.device != "cpu" and len(batch) >= self.device_from_rows:
            return in_pieces(self._run_bound, batch, self.rows_per_run)
        return in_pieces(self._run_plain, batch, self._cpu_rows)

    def probes(self, rows: int) -> np.ndarray:
        """Test inputs, from typical to extreme, on which two devices are compared."""
        reach = np.geomspace(1, 2 if self._input == "noise" else 1000, rows, dtype=np.float32)
        return (self._noise(rows).T * reach).T.copy()

    def seconds(self, rows: int) -> float:
        """The measured time of a warm run of so many rows."""
        return _best_time(self.run, self._noise(rows))

    def describe(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "device_from_rows": self.device_from_rows,
            "cpu_operators": [] if self.device == "cpu" else operators_on_cpu(self._large),
        }

    def _run_plain(self, batch: np.ndarray) -> Arrays:
        outputs = self._small.run(self._outputs, {self._input: batch})
        return dict(zip(self._outputs, outputs, strict=True))

    def _run_bound(self, batch: np.ndarray) -> Arrays:
        with _GPU_TURN:
            binding = self._large.io_binding()
            binding.bind_cpu_input(self._input, batch)
            for name in self._outputs:
                binding.bind_output(name)
            self._large.run_with_iobinding(binding)
            return dict(zip(self._outputs, binding.copy_outputs_to_cpu(), strict=True))

    def _use_where_faster(self, graph: bytes, gpu: str) -> None:
        self._large, from_rows = open_session(graph, gpu), None
        rows = most = self._cpu_rows * _PIECES_AT_ONCE
        # A GPU that is slow on one small batch is not timed on large ones.
        if not self._gpu_wins(self._cpu_rows, against=most):
            return
        while rows and self._gpu_wins(rows, against=rows):
            from_rows, rows = rows, rows // 4
        if from_rows is not None and self._agrees(self.probes(most)):
            self.device, self.device_from_rows = gpu, from_rows

    def _gpu_wins(self, rows: int, against: int) -> bool:
        piece = min(against, self._cpu_rows)
        on_cpu = self.seconds(piece) * against / piece
        return _best_time(self._run_bound, self._noise(rows)) <= _GPU_MARGIN * on_cpu

    def _agrees(self, batch: np.ndarray) -> bool:
        """Whether the GPU gives the CPU's answers. Drivers differ near the limits of float32."""
        some = slice(None, None, math.ceil(len(batch) / _PROBED_ROWS))
        found, expected = self._run_bound(batch), self.run(batch[some].copy())
        return all(are_small(row_errors(found[name][some], expected[name])) for name in expected)

    def _noise(self, rows: int) -> np.ndarray:
        return np.random.default_rng(0).standard_normal([rows, *self._row_shape], dtype=np.float32)


def _best_time(run: Callable[[np.ndarray], object], batch: np.ndarray) -> float:
    """The best of three runs, since the first of a shape also plans memory and builds kernels."""
    best = math.inf
    for _ in range(3):
        started = perf_counter()
        run(batch)
        best = min(best, perf_counter() - started)
    return best
