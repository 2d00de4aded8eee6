"""Bad input gets a 4xx, or the matching gRPC status, that names the cause."""

import socket

import grpc
import pytest

from tailrace_service.api import limits
from tailrace_service.stubs import tailrace_pb2 as pb

SCORE, LEVELS = "/v1/models/air-anomalies/score", "/v1/return-levels"
ROW = '"O3": 22, "NO2": 45, "NO": 110, "SO2": 12'
MANY = "[1, 2, 3, 4, 5], " * 200
GEV = '"distribution": "gev"'
JOB = '"dataset": "few", "name": "m"'


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        (SCORE, f'{{"rows": [{{{ROW}}}]}}', 422, "PM10"),
        (SCORE, f'{{"rows": [{{{ROW}, "PM10": "high"}}]}}', 422, "'high' is not a number"),
        (SCORE, f'{{"rows": [{{{ROW}, "PM10": NaN}}]}}', 422, "NaN"),
        (SCORE, f'{{"rows": [{{{ROW}, "PM10": 1e999}}]}}', 422, "infinity"),
        (SCORE, f'{{"rows": [{MANY}[1, 2, 3, 4, true]]}}', 422, "row 201"),
        (SCORE, f'{{"rows": [{MANY}[1, 2, 3, 4], [1, 2, 3, 4, 5, 6]]}}', 422, "row 201 has 4"),
        (SCORE, f'{{"rows": [{MANY}[1, 2, 3, 4, [5]]]}}', 422, "row 201"),
        (SCORE, '{"rows": []}', 422, "no rows"),
        (SCORE, '{"rows": 3}', 422, "rows must be a list"),
        (SCORE, "[1]", 422, "JSON object"),
        (SCORE, "", 422, "not JSON"),
        (SCORE, "[" * 5000, 422, "not JSON"),
        (SCORE, '{"rows": [[1, 2, 3, 4, 5]], "false_alarm_rate": 2}', 422, "false_alarm_rate"),
        (SCORE, '{"rows": [[1, 2, 3, 4, 5]], "false_alarm": 0.1}', 422, "unknown option"),
        ("/v1/models/nobody/score", '{"rows": [[1]]}', 404, "unknown model 'nobody'"),
        ("/v1/models/waves@7/quantiles", '{"rows": [[1]]}', 404, "no version 7"),
        ("/v1/models/waves@new/quantiles", '{"rows": [[1]]}', 422, "NAME@3"),
        ("/v1/models/waves/score", '{"rows": [[1]]}', 422, "has task quantile"),
        ("/v1/models/waves/quantiles", '{"rows": [[1]]}', 422, "probabilities"),
        ("/v1/models/waves/quantiles", '{"rows": [[1]], "probabilities": [99]}', 422, "between"),
        ("/v1/models/air-scenarios/scenarios", '{"n": 0}', 422, "n:"),
        ("/v1/models/air-scenarios/scenarios", '{"n": 1e9}', 413, "limited to"),
        ("/v1/models/air-scenarios/scenarios", '{"seed": -1}', 422, "seed"),
        (LEVELS, f'{{"values": [], {GEV}}}', 422, "empty"),
        (LEVELS, f'{{"values": {[3] * 40}, {GEV}}}', 422, "constant"),
        (LEVELS, f'{{"values": [1, 2, "x"], {GEV}}}', 422, "'x' is text"),
        (LEVELS, f'{{"values": {[*range(99)]}, "threshold": 97}}', 422, "threshold"),
        (LEVELS, f'{{"values": {[*range(99)]}}}', 422, "distribution"),
        (LEVELS, "{}", 422, "values or"),
        (LEVELS, '{"dataset": "absent"}', 404, "unknown data set"),
        (LEVELS, '{"dataset": "/etc/passwd"}', 422, "cannot name a data set"),
        (LEVELS, '{"dataset": "few", "column": "c"}', 422, "'c'"),
        ("/v1/jobs", f'{{{JOB}, "task": "quantile", "target": "c"}}', 422, "no column 'c'"),
        ("/v1/jobs", f'{{{JOB}, "task": "quantile"}}', 422, "needs a target"),
        ("/v1/jobs", f'{{{JOB}, "task": "anomaly", "method": "x"}}', 422, "knn"),
        ("/v1/jobs", f'{{{JOB}, "task": "anomaly", "options": {{"k": 1}}}}', 422, "unknown option"),
        ("/v1/jobs", f'{{{JOB}, "task": "anomaly", "seed": NaN}}', 422, "seed"),
        ("/v1/jobs", '{"dataset": "few", "name": "../m", "task": "anomaly"}', 422, "cannot name"),
        ("/v1/nowhere", "{}", 404, "Not Found"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_rest(server, path, body, status, cause):
    server.call("PUT", "/v1/datasets/few", content="a,b\n1,2\n3,4\n")
    response = server.http.post(path, content=body, headers={"Content-Type": "application/json"})
    assert response.headers["content-type"] == "application/problem+json"
    assert response.status_code == response.json()["status"] == status
    assert cause in response.json()["detail"]


def test_a_bad_row_in_a_large_body_is_named(server):
    rows = [[1.5, 2.5, 3.5, 4.5, 5.5]] * 120_000 + [[1, 2, 3, 4, "x"]]
    assert "row 120001" in server.post(SCORE, 422, rows=rows)["detail"].replace(",0", "0")


def test_other_mistakes_of_a_rest_client(server):
    assert server.http.get(SCORE).headers["allow"] == "POST"
    assert "JSON" in server.call("POST", "/v1/jobs", 422, data={"a": "b"})["detail"]
    assert "empty" in server.call("PUT", "/v1/datasets/none", 422, content=b"")["detail"]
    assert (
        "date_order"
        in server.call("PUT", "/v1/datasets/d?date_order=x", 422, content="a\n1")["detail"]
    )
    arrow = {"Content-Type": "application/vnd.apache.arrow.stream"}
    assert "Arrow" in server.call("POST", SCORE, 422, content=b"abc", headers=arrow)["detail"]


@pytest.mark.parametrize("path", [SCORE, "/v1/jobs"])
def test_a_body_past_the_limit_is_refused(server, path):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        length = limits.BODY_BYTES + 1
        connection.sendall(
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    unannounced = (b" " * 2**20 for _ in range(limits.BODY_BYTES // 2**20 + 2))
    server.call(
        "POST", path, 413, content=unannounced, headers={"Content-Type": "application/json"}
    )


INVALID, NOT_FOUND = grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND
NAN = float("nan")


@pytest.mark.parametrize(
    ("method", "message", "code", "cause"),
    [
        ("Score", pb.ScoreRequest(name="nobody"), NOT_FOUND, "unknown model"),
        ("Score", pb.ScoreRequest(name="air-anomalies"), INVALID, "no rows"),
        (
            "Score",
            pb.ScoreRequest(name="air-anomalies", rows=[{"fields": {"O3": 1}}]),
            INVALID,
            "NO2",
        ),
        (
            "Score",
            pb.ScoreRequest(name="air-anomalies", rows=[{"values": [float("inf")] * 5}]),
            INVALID,
            "infinite",
        ),
        (
            "Score",
            pb.ScoreRequest(name="air-anomalies", rows=[{"fields": {"O3": NAN}}]),
            INVALID,
            "NaN",
        ),
        ("Score", pb.ScoreRequest(name="air-anomalies", packed_rows=b"123"), INVALID, "5 float64"),
        (
            "Exceedance",
            pb.ExceedanceRequest(name="waves", rows=[{"values": [1]}]),
            INVALID,
            "level",
        ),
        (
            "ReturnLevels",
            pb.ReturnLevelsRequest(values=[3] * 40, distribution="gev"),
            INVALID,
            "constant",
        ),
        ("GetJob", pb.IdRequest(id="0"), NOT_FOUND, "unknown job"),
        ("SubmitJob", pb.JobRequest(), INVALID, "task"),
    ],
)
def test_grpc(server, method, message, code, cause):
    with pytest.raises(grpc.RpcError) as refusal:
        getattr(server.grpc, method)(message)
    assert refusal.value.code() == code
    assert cause in refusal.value.details()
