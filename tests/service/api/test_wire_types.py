"""The comparison of gRPC with REST notices a field whose type differs."""

import pytest
from pydantic import create_model

from tailrace_service.stubs import tailrace_pb2 as pb
from tests.service.api.wire_types import mismatches


@pytest.mark.parametrize(
    ("message", "name", "right", "wrong"),
    [
        (pb.Fit, "count", int, float),
        (pb.Fit, "shape", float | None, str | None),
        (pb.Fit, "standard_errors", dict[str, float], dict[str, str]),
        (pb.ScoreResponse, "anomaly", list[bool], list[float]),
        (pb.ScoreResponse, "score", list[float], float),
        (pb.QuantilesResponse, "quantiles", list[list[float]], list[float]),
    ],
)
def test_a_wrong_type_is_found(message, name, right, wrong):
    assert mismatches(message, create_model("Right", **{name: right})) == {}
    assert list(mismatches(message, create_model("Wrong", **{name: wrong}))) == [name]
