"""`tailrace.load`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

from tailrace.bundle import GRAPH_FILE, MANIFEST_FILE
from tailrace.bundle.inspection import check_graph
from tailrace.bundle.model import Model
from tailrace.errors import InputError
from tailrace.tasks.table import StoredManifest

if TYPE_CHECKING:
    from tailrace import AnomalyModel, PredictModel, QuantileModel, ScenarioModel

Folder = str | os.PathLike[str]


@overload
def load(folder: Folder, device: str = ..., *, task: Literal["quantile"]) -> "QuantileModel": ...
@overload
def load(folder: Folder, device: str = ..., *, task: Literal["anomaly"]) -> "AnomalyModel": ...
@overload
def load(folder: Folder, device: str = ..., *, task: Literal["scenario"]) -> "ScenarioModel": ...
@overload
def load(folder: Folder, device: str = ..., *, task: Literal["predict"]) -> "PredictModel": ...
@overload
def load(folder: Folder, device: str = ..., *, task: str | None = ...) -> Model: ...
def load(folder: Folder, device: str = "auto", *, task: str | None = None) -> Model:
    """Open the model that ``model.save(folder)`` wrote. It needs no torch.

    Parameters
    ----------
    folder : path
        Holds `model.onnx` and `manifest.json`. Both are checked before the graph is run.
    device : {"auto", "cpu", "cuda", "webgpu"}
        `auto` uses a GPU for the batch sizes at which it is faster.
    task : str, optional
        Refuse a model of another task. It also tells a type checker which class to expect.

    Returns
    -------
    Model

    Examples
    --------
    >>> import tempfile, numpy as np, tailrace
    >>> rows = np.random.default_rng(0).normal(size=(500, 2))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tailrace.train(rows, task="scenario", method="gaussian-copula").save(folder)
    ...     model = tailrace.load(folder, task="scenario")
    >>> model.sample(10, seed=1).shape
    (10, 2)
    """
    path = Path(folder)
    try:
        manifest_json, graph = (path / MANIFEST_FILE).read_bytes(), (path / GRAPH_FILE).read_bytes()
    except OSError as error:
        raise InputError(f"no model in {path}: {error.filename}: {error.strerror}") from None
    manifest = StoredManifest.from_json(manifest_json)
    if task not in (None, manifest.task):
        raise InputError(f"the model in {path} has task {manifest.task}, not {task}")
    check_graph(manifest, graph)
    return manifest.family.model()(manifest, graph, device)
