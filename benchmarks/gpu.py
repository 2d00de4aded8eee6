"""Check every method on a GPU against the CPU, or time training and inference on both."""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import tailrace
from tailrace.bundle.runtime import check_device, usable_gpu
from tailrace.evaluate.field_simulators import winter_rain
from tailrace.tasks.table import METHODS
from testbed import tiny
from testbed.parity import check_all, runtime_on, saved_models

# Unlike `cuda`, `auto` trains on CUDA without requiring that ONNX Runtime can use it too.
TRAINERS = {"cpu": "cpu"} | ({"cuda": "auto"} if torch.cuda.is_available() else {})
SIZES = (1, 1024, 16_384)


def briefly_trained() -> Iterator[tuple[str, Any]]:
    for method in tiny.COVERED_METHODS:
        for name, device in TRAINERS.items():
            model = tiny.train(method, tiny.table_for(method), device=device)
            yield f"{method.task} {method.name}, trained on {name}", model


def workloads() -> dict[str, tuple[Any, dict[str, Any]]]:
    random = np.random.default_rng(0)
    values = random.standard_t(5, (20_000, 1)) + random.standard_t(5, (20_000, 20))
    table = pd.DataFrame(values, columns=[*(f"x{at}" for at in range(19)), "y"])
    return {
        "quantile auto": (table, {"task": "quantile", "target": "y"}),
        "anomaly auto": (table, {"task": "anomaly"}),
        "scenario comet": (table, {"task": "scenario", "method": "comet"}),
        "predict engression": (table, {"task": "predict", "method": "engression", "target": "y"}),
        "storms": (winter_rain(), {"task": "scenario"}),
    }


def speed(device: str) -> None:
    """Print wall-clock times of training and inference, with default options, after imports."""
    for trainer in TRAINERS.values():
        tiny.train(METHODS[0], tiny.table(), device=trainer)
    for name, (data, options) in workloads().items():
        for label, trainer in TRAINERS.items():
            started = time.perf_counter()
            model = tailrace.train(data, device=trainer, **options)
            print(f"{name}: trained on {label} in {time.perf_counter() - started:.1f} s")
        cpu, gpu, chosen = (runtime_on(where, model) for where in ("cpu", device, "auto"))
        for rows in SIZES:
            on_cpu, on_gpu = 1e3 * cpu.seconds(rows), 1e3 * gpu.seconds(rows)
            print(f"  {rows:6,} rows: cpu {on_cpu:8,.2f} ms, {device} {on_gpu:8,.2f} ms")
        print(f"  auto takes {chosen.device} from {chosen.device_from_rows:,} rows", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", choices=["parity", "speed"], default="parity")
    parser.add_argument("--device", choices=["cuda", "webgpu"], help="by default the first found")
    parser.add_argument("--models", nargs="*", type=Path, help="saved models, instead of training")
    parser.add_argument("--rows", type=int, default=256, help="how many to compare")
    options = parser.parse_args()
    device = options.device or usable_gpu() or sys.exit("No GPU can be used, by CUDA or by WebGPU.")
    if options.study == "speed":
        check_device(device)
        speed(device)
    else:
        check_all(saved_models(options.models or ()) or briefly_trained(), device, options.rows)


if __name__ == "__main__":
    main()
