"""Parity with the CPU and time by batch size for every method, and training on CUDA."""

import argparse
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tests.models import tiny

import tailrace
from tailrace.bundle.runtime import Runtime, check_device, usable_gpu
from tailrace.training.export import ExportError, compare
from tailrace.training.table import METHODS


def trained() -> Iterator[tuple[str, Any]]:
    """Each method, trained on the CPU and, where torch has it, on CUDA."""
    for method in METHODS:
        for device in ["cpu"] + ["cuda"] * torch.cuda.is_available():
            started = time.perf_counter()
            # `auto` trains on CUDA without insisting that the graph be served there too.
            model = tiny.train(
                method, tiny.table_for(method), device="cpu" if device == "cpu" else "auto"
            )
            took = time.perf_counter() - started
            yield f"{method.task} {method.name}, trained on {device} in {took:.1f} s", model


def agrees(name: str, model: Any, device: str, sizes: list[int]) -> bool:
    on = partial(Runtime, model.graph, rows_per_run=model.manifest.rows_per_run)
    cpu, gpu = on("cpu"), on(device)
    (given,) = model.manifest.inputs
    shape = [axis.size or 200 for axis in given.axes]
    batch = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    try:
        difference = compare(gpu, given.name, batch, cpu.run(batch))
    except ExportError as error:
        print(f"{name}: FAILED against the CPU: {error}")
        return False
    left = ", ".join(gpu.describe()["cpu_operators"]) or "none"
    print(f"{name}: differs from the CPU by {difference:.1g}; operators left on the CPU: {left}")
    for rows in sizes:
        on_cpu, on_gpu = (1e6 * runtime.seconds(rows) for runtime in (cpu, gpu))
        print(f"  {rows:6,} rows: cpu {on_cpu:9,.0f} us, {device} {on_gpu:9,.0f} us")
    if sizes:
        chosen = on("auto")
        print(f"  auto takes {chosen.device} from {chosen.device_from_rows:,} rows")
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "webgpu"], help="by default the first found")
    parser.add_argument("--models", nargs="*", type=Path, help="saved models, instead of training")
    parser.add_argument("--rows", nargs="*", type=int, default=[1, 32, 1024, 16384])
    options = parser.parse_args()
    device = options.device or usable_gpu() or sys.exit("No GPU can be used, by CUDA or by WebGPU.")
    check_device(device)
    saved = [(folder.name, tailrace.load(folder, "cpu")) for folder in options.models or ()]
    verdicts = [agrees(name, model, device, options.rows) for name, model in saved or trained()]
    sys.exit(0 if all(verdicts) else f"{verdicts.count(False)} models differ from the CPU.")


if __name__ == "__main__":
    main()
