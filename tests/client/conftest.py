import pytest

from tailrace_service import Client
from testbed.rain_models import downscaler, storm_model
from testbed.servers import Server, publish, state_at

KEY = "0123456789abcdef-key"


@pytest.fixture(scope="session")
def service(stocked):
    """It needs a key, and has a worker."""
    home = stocked()
    publish(state_at(home), "storms", storm_model())
    publish(state_at(home), "finer", downscaler())
    with Server(home, TAILRACE_API_KEY=KEY) as running:
        running.key = KEY
        yield running


@pytest.fixture(scope="session")
def client(service):
    with Client(service.url, KEY) as opened:
        yield opened
