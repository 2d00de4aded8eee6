"""Values to send to a stream, and a reader of its events."""

import json
from contextlib import contextmanager
from itertools import islice, takewhile

import numpy as np

VALUES = np.random.default_rng(4).standard_t(5, 4000)
# Far enough out to be an alarm, with the ordinary points that resolve it.
SPIKE = [1000.0] + [0.0] * 9


def floats(values):
    return np.array(values, dtype=float)


@contextmanager
def watching(server, path, after=None):
    """Server-sent events as (id, kind, data)."""

    def events(lines):
        while True:
            fields = dict(line.split(": ", 1) for line in takewhile(bool, lines) if ": " in line)
            if "event" in fields:
                yield int(fields["id"]), fields["event"], json.loads(fields["data"])
            elif not fields:
                return

    headers = {} if after is None else {"Last-Event-ID": str(after)}
    with server.http.stream("GET", path, headers=headers) as response:
        assert response.status_code == 200
        yield events(response.iter_lines())


def alarms_among(events, count):
    return list(islice((event for event in events if event[1] == "alarm"), count))
