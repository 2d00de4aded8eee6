"""The data and models that tests put on a server."""

import pytest
from hypothesis import settings

from testbed.served_models import demo_tables, flow_history, train_served_models
from testbed.servers import publish, state_at

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tables():
    return demo_tables()


@pytest.fixture(scope="session")
def history():
    return flow_history()


@pytest.fixture(scope="session")
def models(tables, history):
    return train_served_models(tables, history)


@pytest.fixture(scope="session")
def stocked(tmp_path_factory, models):
    """A function that makes a new home folder with the models published in it."""

    def make(redis_url=None):
        home = tmp_path_factory.mktemp("home")
        for name, model in models.items():
            publish(state_at(home, redis_url), name, model)
        return home

    return make
