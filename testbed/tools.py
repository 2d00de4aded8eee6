"""Whether the programs, libraries and files from tests/install-tools.sh are on this machine."""

import ctypes
import os
import shutil
from contextlib import suppress


def installed(name):
    """Whether a program, shared library or absolute path exists. In CI a missing one raises."""
    if _exists(name):
        return True
    if os.environ.get("CI"):
        raise FileNotFoundError(f"{name} is missing, and CI skips nothing: run `make tools`")
    return False


def _exists(name):
    if os.path.isabs(name):
        return os.path.exists(name)
    if ".so." in name:
        with suppress(OSError):
            return bool(ctypes.CDLL(name))
    return shutil.which(name) is not None
