"""`tailrace.train`. It imports torch only when it is called."""

from typing import TYPE_CHECKING, Any

from tailrace.tasks.table import StoredManifest, choose
from tailrace.training import Progress, check_installed

if TYPE_CHECKING:
    from tailrace.bundle.model import Model


def train(
    data: Any,
    *,
    task: str,
    target: str | int | list[str] | None = None,
    method: str = "auto",
    seed: int = 0,
    device: str = "auto",
    progress: Progress | None = None,
    **options: Any,
) -> "Model":
    """Train a model on a table or on fields, and return it exported, checked and ready to answer.

    `task` is `quantile`, `anomaly`, `scenario` or `predict`, and `options` are those of the method.
    `device="auto"` trains on CUDA when there is one. `progress(fraction, stage)` is called many
    times a second; whatever it raises stops the training and reaches the caller.
    """
    line, checked = choose(data, task, method, {**options, "target": target, "seed": seed})
    check_installed()

    from tailrace.training.pipeline import run_training

    return run_training(data, StoredManifest, line, checked, device, progress)


def draft(
    data: Any, *, task: str, method: str = "auto", progress: Progress | None = None, **options: Any
) -> Any:
    """`train` on the CPU, skipping the export to ONNX, which takes seconds. It cannot be saved."""
    from tailrace.training.pipeline import run_training

    line, checked = choose(data, task, method, options)
    return run_training(data, StoredManifest, line, checked, "cpu", progress, exported=False)
