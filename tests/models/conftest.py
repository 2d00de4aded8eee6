import pytest

from tailrace.tasks.table import METHODS
from testbed.tiny import trained_case


@pytest.fixture(scope="session")
def conformance_models():
    """Each method's model by `task-method`, trained briefly on `tiny.table()`."""
    return {f"{method.task}-{method.name}": trained_case(method).model for method in METHODS}
