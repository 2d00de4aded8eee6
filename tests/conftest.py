import fcntl
import os

import pytest
from hypothesis import settings

import tailrace
from testbed.served_models import demo_tables, flow_history, train_served_models
from testbed.servers import publish, state_at

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


# Tests in these folders share what their process has trained or started. Others go file by file.
SHARING = {"models": "models", "docs": "docs", "client": "client", "dashboard": "client"} | {
    "test_scenarios_and_predictions": "client"
}
SLOW_FIRST = ["models", "service", "client", "dashboard", "docs"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Slow folders start first, so that the processes end together."""
    ranks = {folder: at for at, folder in enumerate(SLOW_FIRST)}
    items.sort(key=lambda item: ranks.get(item.nodeid.split("/")[1], len(ranks)))
    for item in items:
        names = item.path.stem, item.nodeid.split("/")[1]
        group = next((SHARING[name] for name in names if name in SHARING), item.path.stem)
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def tables():
    return demo_tables()


@pytest.fixture(scope="session")
def history():
    return flow_history()


@pytest.fixture(scope="session")
def models(tables, history, tmp_path_factory):
    """Trained by the first of the run's processes that needs them."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "served-models"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            for name, model in train_served_models(tables, history).items():
                model.save(folder / name)
    return {saved.name: tailrace.load(saved) for saved in sorted(folder.iterdir())}


@pytest.fixture(scope="session")
def stocked(tmp_path_factory, models):
    """Makes a home folder that holds the models."""

    def make(redis_url=None):
        home = tmp_path_factory.mktemp("home")
        for name, model in models.items():
            publish(state_at(home, redis_url), name, model)
        return home

    return make
