"""Train each shared model once, however many processes of a test run ask for it."""

import fcntl
import json
import os
from pathlib import Path

import tailrace

FOLDER_VARIABLE = "TESTBED_MODELS"
"""Names the folder that a run's processes share. Without it, nothing is kept."""


def trained_once(name, train):
    """The model that `train()` returns."""
    return trained_once_with_notes(name, lambda: (train(), None))[0]


def trained_once_with_notes(name, train):
    """The pair that `train()` returns: a model, and any JSON value that describes its training."""
    if FOLDER_VARIABLE not in os.environ:
        return train()
    folder = Path(os.environ[FOLDER_VARIABLE]) / name
    folder.mkdir(exist_ok=True)
    notes_file = folder / "notes.json"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not notes_file.exists():
            model, notes = train()
            model.save(folder / "model")
            notes_file.write_text(json.dumps(notes))
    # The process that trained it loads it too, so that no test depends on which one came first.
    return tailrace.load(folder / "model"), json.loads(notes_file.read_text())
