"""Which tests are collected, which are slow, and how they are shared among processes."""

import os
import tempfile
from pathlib import Path

import pytest

from testbed.tools import installed
from testbed.training_cache import FOLDER_VARIABLE

ROOT = Path(__file__).parent

# `make check` runs these, less the tests in them that are marked slow. All else is slow, so a new
# folder cannot lengthen it unnoticed.
QUICK = (
    "models/tailrace/data/",
    "models/tailrace/dependence/",
    "models/tailrace/tails/",
    "tests/data/",
    "tests/dependence/",
    "tests/docs/test_reference.py",
    "tests/models/test_encoder.py",
    "tests/report/",
    "tests/stream/",
    "tests/tails/",
    "tests/test_layout.py",
)

# Long groups start first, so that the processes end together. The test of every operator on a GPU
# comes after the families, whose models it reads.
ORDER = (
    "tests/docs/",
    "tests/dashboard/",
    "tests/models/",
    "tests/service/",
    "tests/client/",
    "tests/models/test_devices.py",
)

# The files of these folders share a server or a browser, and so a process.
SHARING = ("tests/client/", "tests/dashboard/")


def pytest_configure(config):
    """The main process makes the folder of shared models, and its workers inherit the name."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="tailrace-models-")
        config.add_cleanup(folder.cleanup)
        os.environ[FOLDER_VARIABLE] = folder.name


def pytest_ignore_collect(collection_path):
    """Collecting doctests imports a module, so modules without examples are left out."""
    if collection_path.suffix == ".py" and not collection_path.name.startswith("test_"):
        return None if b">>> " in collection_path.read_bytes() else True
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=_rank)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
        if not item.nodeid.startswith(QUICK):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        for name in mark.args:
            if not installed(name):
                pytest.skip(f"needs {name}")


@pytest.fixture(autouse=True)
def _examples_write_to_a_temporary_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))


def _rank(item):
    ranks = [rank for rank, start in enumerate(ORDER) if item.nodeid.startswith(start)]
    return max(ranks, default=len(ORDER))


def _group(item):
    """Tests of one group run in one process: a family of models, a sharing folder, or a file."""
    if family := item.get_closest_marker("family"):
        return family.args[0]
    if item.path.parent.parent == ROOT / "tests/models" or item.nodeid.startswith(SHARING):
        return item.path.parent.name
    return item.nodeid.partition("::")[0]
