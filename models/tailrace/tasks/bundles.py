"""Opening a stored model, of whichever family."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.bundle import GRAPH_FILE, MANIFEST_FILE
from tailrace.errors import InputError
from tailrace.tasks.table import StoredManifest

if TYPE_CHECKING:
    from tailrace.bundle.model import Model


def open_bundle(manifest_json: bytes, graph: bytes, device: str = "auto") -> "Model":
    """The model that the bytes of its two files hold."""
    manifest = StoredManifest.from_json(manifest_json)
    return manifest.family.model()(manifest, graph, device)


def load(folder: str | os.PathLike[str], device: str = "auto") -> "Model":
    """The model that `model.save(folder)` wrote."""
    from tailrace.bundle.inspection import check_graph

    path = Path(folder)
    try:
        manifest_json, graph = (path / MANIFEST_FILE).read_bytes(), (path / GRAPH_FILE).read_bytes()
    except OSError as error:
        raise InputError(f"no model in {path}: {error.filename}: {error.strerror}") from None
    check_graph(StoredManifest.from_json(manifest_json), graph)
    return open_bundle(manifest_json, graph, device)
