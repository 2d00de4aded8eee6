"""Every method's parity with the CPU, and what a GPU gains in training and in answering."""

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
from tailrace.bundle.runtime import Runtime, check_device, usable_gpu
from tailrace.evaluate.field_simulators import winter_rain
from tailrace.tasks.table import METHODS
from tailrace.training.export import ExportError, compare
from testbed import tiny

# `auto` trains on CUDA without insisting that the graph be served there too.
TRAINERS = {"cpu": "cpu"} | ({"cuda": "auto"} if torch.cuda.is_available() else {})
SIZES = (1, 1024, 16_384)


def on(device: str, model: Any) -> Runtime:
    return Runtime(model.graph, device, model.manifest.rows_per_run)


def briefly_trained() -> Iterator[tuple[str, Any]]:
    for method in METHODS:
        for name, device in TRAINERS.items():
            model = tiny.train(method, tiny.table_for(method), device=device)
            yield f"{method.task} {method.name}, trained on {name}", model


def agrees(name: str, model: Any, device: str, rows: int) -> bool:
    cpu, gpu = on("cpu", model), on(device, model)
    batch = cpu.probes(rows)
    try:
        difference = compare(gpu, model.manifest.inputs[0].name, batch, cpu.run(batch))
    except ExportError as error:
        print(f"{name}: FAILED against the CPU: {error}")
        return False
    left = ", ".join(gpu.describe()["cpu_operators"]) or "none"
    print(f"{name}: differs from the CPU by {difference:.1g}; operators left on the CPU: {left}")
    return True


def works() -> dict[str, tuple[Any, dict[str, Any]]]:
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
    """Times are on the clock, with default options, after imports."""
    for trainer in TRAINERS.values():
        tiny.train(METHODS[0], tiny.table(), device=trainer)
    for name, (data, options) in works().items():
        for label, trainer in TRAINERS.items():
            started = time.perf_counter()
            model = tailrace.train(data, device=trainer, **options)
            print(f"{name}: trained on {label} in {time.perf_counter() - started:.1f} s")
        cpu, gpu, chosen = on("cpu", model), on(device, model), on("auto", model)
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
    check_device(device)
    if options.study == "speed":
        return speed(device)
    saved = [(folder.name, tailrace.load(folder, "cpu")) for folder in options.models or ()]
    verdicts = [
        agrees(name, model, device, options.rows) for name, model in saved or briefly_trained()
    ]
    sys.exit(0 if all(verdicts) else f"{verdicts.count(False)} models differ from the CPU.")


if __name__ == "__main__":
    main()
