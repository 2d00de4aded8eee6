"""The short cut through uvicorn behaves as HTTP requires, whatever way the bytes arrive."""

import http.client
import json
import socket
import time

import pytest

SCORE = "/v1/models/air-anomalies/score"


def request(rows, path=SCORE, extra=""):
    body = json.dumps({"rows": rows})
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n{extra}"
    return f"{head}\r\n{body}".encode()


@pytest.fixture
def connection(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as opened:
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield opened


def responses(connection, count):
    class Shared:
        """http.client would buffer past the end of one response, and close the file after it."""

        file = connection.makefile("rb")

        def makefile(self, _):
            return self

        def close(self): ...

        def __getattr__(self, name):
            return getattr(self.file, name)

    found = []
    for _ in range(count):
        response = http.client.HTTPResponse(Shared())
        response.begin()
        found.append((response.status, response.read()))
    return found


def test_pipelined_requests_are_answered_in_order(server, connection):
    one, many = [[1, 2, 3, 4, 5]], [[50, 40, 30, 20, 10]] * 3000
    live = b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"
    as_csv = request(one, extra="Accept: text/csv\r\n")
    connection.sendall(request(many) + request([[1]]) + live + request(one))
    long, refused, probe, short = responses(connection, 4)
    assert (len(json.loads(long[1])["score"]), refused[0], probe[0]) == (3000, 422, 200)
    assert json.loads(short[1]) == server.post(SCORE, rows=one)
    for sent in (as_csv, request([[1]]), request(one)):
        connection.sendall(sent)
        ((status, content),) = responses(connection, 1)
        assert content.startswith(
            {as_csv: b'"p_value"', request(one): short[1]}.get(sent, b'{"type"')
        )
    assert status == 200


def test_a_request_may_arrive_in_pieces(server, connection):
    whole = request([[1, 2, 3, 4, 5]])
    for at in range(0, len(whole), 7):
        connection.sendall(whole[at : at + 7])
        time.sleep(0.001)
    assert json.loads(responses(connection, 1)[0][1]) == server.post(SCORE, rows=[[1, 2, 3, 4, 5]])


@pytest.mark.parametrize("path", [SCORE, SCORE.replace("-", "%2D")])
@pytest.mark.parametrize("extra", ["Connection: close\r\n", "Expect: 100-continue\r\n"])
def test_the_general_way_gives_the_same_answer(server, connection, path, extra):
    connection.sendall(request([[1, 2, 3, 4, 5]], path, extra))
    assert json.loads(responses(connection, 1)[0][1]) == server.post(SCORE, rows=[[1, 2, 3, 4, 5]])
    if "close" in extra:
        assert connection.recv(1) == b""


def test_a_caller_who_hangs_up_leaves_no_error(server):
    for sent in (request([[1, 2, 3, 4, 5]] * 5000), request([[1, 2, 3, 4, 5]])[:-5]):
        with socket.create_connection(("127.0.0.1", server.port)) as brief:
            brief.sendall(sent)
    server.post(SCORE, rows=[[1, 2, 3, 4, 5]] * 5000)
    assert not [line for line in server.logs() if line["level"] == "ERROR"]
