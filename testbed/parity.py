"""Compare a model's outputs on a GPU with those on the CPU.

`python -m testbed.parity DEVICE FOLDER...` does so for saved models.
"""

import sys
from pathlib import Path

import tailrace
from tailrace.bundle.runtime import Runtime, check_device
from tailrace.training.export import ExportError, compare


def runtime_on(device, model):
    return Runtime(model.graph, device, model.manifest.rows_per_run)


def agrees(name, model, device, rows):
    """Print the largest difference over so many rows, and return whether it is small."""
    cpu, gpu = runtime_on("cpu", model), runtime_on(device, model)
    batch = cpu.probes(rows)
    try:
        difference = compare(gpu, model.manifest.inputs[0].name, batch, cpu.run(batch))
    except ExportError as error:
        print(f"{name}: FAILED against the CPU: {error}")
        return False
    left = ", ".join(gpu.describe()["cpu_operators"]) or "none"
    print(f"{name}: differs from the CPU by {difference:.1g}; operators left on the CPU: {left}")
    return True


def check_all(named_models, device, rows):
    """Compare each model, and exit with an error if any differs."""
    check_device(device)
    verdicts = [agrees(name, model, device, rows) for name, model in named_models]
    if not all(verdicts):
        sys.exit(f"{verdicts.count(False)} models differ from the CPU.")


def saved_models(folders):
    return [(Path(folder).name, tailrace.load(folder, "cpu")) for folder in folders]


if __name__ == "__main__":
    check_all(saved_models(sys.argv[2:]), sys.argv[1], rows=64)
