"""`tailrace.train`. It imports torch only when it is called."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from tailrace.bundle.model import Model
from tailrace.tasks.anomaly.options import AnomalyArguments
from tailrace.tasks.arguments import AnyArguments
from tailrace.tasks.eta.options import EtaArguments
from tailrace.tasks.quantile.options import QuantileArguments
from tailrace.tasks.storm.options import StormArguments
from tailrace.tasks.table import METHODS, StoredManifest, choose
from tailrace.training import Progress, check_installed
from tailrace.training.options import TaskArguments
from tailrace.typing import TableLike, with_settings, xr

if TYPE_CHECKING:
    from tailrace import (
        AnomalyModel,
        EtaModel,
        PredictModel,
        QuantileModel,
        ScenarioModel,
        StormModel,
    )

Device = Literal["auto", "cpu", "cuda"]
Targets = str | int | Sequence[str] | None


@overload
def train(
    data: TableLike,
    *,
    task: Literal["quantile"],
    target: str | int,
    method: str = ...,
    seed: int = ...,
    device: Device = ...,
    progress: Progress | None = ...,
    **options: Unpack[QuantileArguments],
) -> "QuantileModel": ...
@overload
def train(
    data: TableLike,
    *,
    task: Literal["anomaly"],
    target: str | int | None = ...,
    method: str = ...,
    seed: int = ...,
    device: Device = ...,
    progress: Progress | None = ...,
    **options: Unpack[AnomalyArguments],
) -> "AnomalyModel": ...
@overload
def train(
    data: "xr.DataArray",
    *,
    task: Literal["scenario"],
    method: str = ...,
    seed: int = ...,
    device: Device = ...,
    progress: Progress | None = ...,
    **options: Unpack[StormArguments],
) -> "StormModel": ...
@overload
def train(
    data: TableLike,
    *,
    task: Literal["scenario"],
    method: str = ...,
    seed: int = ...,
    device: Device = ...,
    progress: Progress | None = ...,
    **options: Unpack[StormArguments],
) -> "ScenarioModel": ...
@overload
def train(
    data: TableLike,
    *,
    task: Literal["predict"],
    target: Targets = ...,
    method: Literal["eta"],
    seed: int = ...,
    device: Device = ...,
    progress: Progress | None = ...,
    **options: Unpack[EtaArguments],
) -> "EtaModel": ...
@overload
def train(
    data: TableLike,
    *,
    task: Literal["predict"],
    target: Targets = ...,
    method: str = ...,
    seed: int = ...,
    device: Device = ...,
    progress: Progress | None = ...,
    **options: Unpack[EtaArguments],
) -> "PredictModel": ...
@overload
def train(
    data: TableLike,
    *,
    task: str,
    target: Targets = ...,
    method: str = ...,
    seed: int = ...,
    device: Device = ...,
    progress: Progress | None = ...,
    **options: Unpack[TaskArguments],
) -> Model: ...
@with_settings(*(method.options for method in METHODS), by_method=True)
def train(
    data: TableLike,
    *,
    task: str,
    target: Targets = None,
    method: str = "auto",
    seed: int = 0,
    device: Device = "auto",
    progress: Progress | None = None,
    **options: Unpack[AnyArguments],
) -> Model:
    """Train a model, validate it on held-out rows, and export it to ONNX.

    It needs ``pip install 'tailrace[train]'``. Each method takes some of the other parameters, with
    defaults of its own: docs/reference/training.md lists them.

    Parameters
    ----------
    data : table or fields
        A table of any library, an array, or an xarray grid.
    task : {"quantile", "anomaly", "scenario", "predict"}
    target : str or list of str, optional
        The column to model. For `anomaly`, a column of labels.
    method : str
        One of ``tailrace.methods(task)``.
    seed : int
        The same seed, data and options give the same model on one device.
    device : {"auto", "cpu", "cuda"}
        `auto` trains on CUDA when there is one.
    progress : callable, optional
        Called as ``progress(fraction, stage)``. Whatever it raises stops the training.

    Returns
    -------
    Model
        A `QuantileModel`, `AnomalyModel`, `ScenarioModel` or `PredictModel`, by the task.

    Examples
    --------
    >>> import numpy as np, tailrace
    >>> rows = np.random.default_rng(0).normal(size=(500, 2))
    >>> model = tailrace.train(rows, task="anomaly", method="knn")
    >>> model.score([[0, 0], [9, -9]]).anomaly
    array([False,  True])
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
