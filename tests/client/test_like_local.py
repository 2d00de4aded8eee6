"""Remote fits and streams beside local ones, and where the command stands among its options."""

import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tailrace
from tailrace_service import Client, cli
from tailrace_service.client import RemoteFit
from tailrace_service.errors import ForbiddenError, NotFoundError
from testbed.servers import Server

KEY = "key-of-the-tests-0123456789"


@pytest.fixture(scope="module")
def floods():
    random = np.random.default_rng(3)
    warming = random.normal(size=80)
    flows = random.gumbel(400 + 30 * warming, 60)
    return pd.DataFrame({"flow": flows, "warming": warming}, pd.RangeIndex(1940, 2020, name="year"))


def test_a_remote_fit_has_what_a_local_one_has(client, floods):
    settings = {"column": "flow", "distribution": "gev", "location_covariates": ["warming"]}
    local, remote = tailrace.fit(floods, **settings), client.fit(floods, **settings)
    methods = {name for name in vars(tailrace.Fit) if not name.startswith("_")}
    assert {name for name in methods if not hasattr(remote, name)} == {"to_bytes", "from_bytes"}
    assert isinstance(remote, RemoteFit)
    at = {"warming": 1.5}
    for ask in (
        lambda fit: fit.parameters(at),
        lambda fit: fit.return_level([100], covariate_values=at).level,
        lambda fit: fit.return_period([700, 800], at),
        lambda fit: fit.design_life_probability(700, 50, at),
        lambda fit: [*fit.standard_errors(at).values()],
        lambda fit: fit.coefficients()[0]["p_value"],
        lambda fit: fit.to_frame(),
    ):
        assert_allclose(ask(remote), ask(local), rtol=1e-9)

    plain, simpler = (
        tailrace.fit_gev(floods["flow"]),
        client.fit(floods["flow"], distribution="gev"),
    )
    assert simpler.goodness_of_fit(seed=2) == pytest.approx(plain.goodness_of_fit(seed=2))
    assert_allclose(remote.likelihood_ratio_test(simpler), local.likelihood_ratio_test(plain))
    with pytest.raises(tailrace.InputError, match="two fits of the same extremes"):
        remote.likelihood_ratio_test(client.fit(floods["flow"] * 2, distribution="gev"))


def test_opening_a_stream_writes_nothing(tmp_path):
    keys = {"TAILRACE_API_KEY": f"admin-{KEY}", "TAILRACE_QUERY_KEY": f"query-{KEY}"}
    with Server(tmp_path, "--no-worker", **keys) as server:
        admin, reader = (Client(server.url, key) for key in keys.values())
        stream = admin.stream("latency")
        assert stream.observe([1.0, 2.0]).count == 2
        assert reader.stream("latency").count == 2
        with pytest.raises(ForbiddenError):
            reader.stream("latency").observe(3.0)
        with pytest.raises(NotFoundError):
            admin.stream("latncy").describe()
        assert [found["id"] for found in admin.streams()] == ["latency"]
        stream.delete()
        with pytest.raises(NotFoundError):
            stream.observe(3.0)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--home demo models", "models --home demo"),
        ("--column score levels f.csv", "levels --column score f.csv"),
        ("--column levels levels f.csv", "levels --column levels f.csv"),
        ("--json score models f.csv", "score --json models f.csv"),
        ("--threshold -3 levels f.csv", "levels --threshold -3 f.csv"),
        ("--home=demo models", "models --home=demo"),
        ("-o train sample demo", "sample -o train demo"),
    ],
)
def test_the_value_of_an_option_is_not_the_command(typed, meant):
    arguments = typed.split()
    cli._app(arguments)
    assert arguments == meant.split()


def test_an_abandoned_answer_closes_while_another_request_is_being_sent(client):
    blocks = client.model("air-scenarios").sample_blocks(10**6, seed=1)
    next(blocks)
    held = [blocks]
    del blocks
    collector = threading.Thread(target=held.clear, daemon=True)
    with client.connection._http._transport._pool._optional_thread_lock:
        collector.start()
        collector.join(20)
        assert not collector.is_alive()
