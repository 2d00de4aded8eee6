"""`limits` means the same through every interface."""

import json

import numpy as np
import pandas as pd
import pytest

import tailrace
from tailrace_service.client import Client
from tailrace_service.stubs import tailrace_pb2 as pb
from testbed.servers import Server, run_cli

ASKED = {"threshold": 2, "record_years": 10}
RNG = np.random.default_rng(0)
CAPS = RNG.choice([5, 10, np.inf], 2000)
CLAIMS = np.minimum(RNG.pareto(2.5, 2000) * 4, CAPS)
TABLE = pd.DataFrame({"claim": CLAIMS, "cap": np.where(np.isinf(CAPS), np.nan, CAPS)})


def shape(limits):
    return pytest.approx(tailrace.fit(CLAIMS, limits=limits, **ASKED).shape)


def test_rest_grpc_and_the_client_censor_as_python_does(tmp_path):
    assert shape(CAPS) != shape("none").expected
    with Server(tmp_path, "--no-worker") as server, Client(server.url) as client:
        server.call("PUT", "/v1/datasets/claims", content=TABLE.to_csv(index=False))
        for limits in (CAPS, TABLE["cap"], 10, "none"):
            assert client.fit(CLAIMS, limits=limits, **ASKED).shape == shape(limits)
        assert client.fit(TABLE, limits="cap", **ASKED).shape == shape(CAPS)
        rest = server.post("/v1/return-levels", dataset="claims", limits="cap", **ASKED)
        assert rest["fit"]["shape"] == shape(CAPS)
        for fields, limits in (
            ({"values": CLAIMS, "limits": CAPS}, CAPS),
            ({"values": CLAIMS, "limits": [10]}, 10),
            ({"dataset": "claims", "limits_column": "cap"}, CAPS),
        ):
            answer = server.grpc.ReturnLevels(pb.ReturnLevelsRequest(**fields, **ASKED))
            assert answer.fit.shape == shape(limits)


@pytest.mark.parametrize(("option", "limits"), [("cap", CAPS), ("10", 10)])
def test_the_command_line_takes_a_column_or_a_number(tmp_path, option, limits):
    TABLE.to_csv(path := tmp_path / "claims.csv", index=False)
    asked = f"--column claim --threshold 2 --record-years 10 --limits {option} --json".split()
    done = run_cli("levels", path, *asked)
    assert json.loads(done.stdout)["fit"]["shape"] == shape(limits)
