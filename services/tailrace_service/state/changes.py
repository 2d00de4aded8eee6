"""The log through which processes learn that what they hold in memory is out of date."""

import random
from collections.abc import Iterable
from typing import Literal, NamedTuple

import orjson

from tailrace_service.state.store import Entry, Transaction

LOG = "changes"
LENGTH = 2000
_TRIM_SHARE = 0.02

Kind = Literal["model", "dataset", "stream", "peaks", "alarms"]
"""`stream` is any write to a stream; `peaks` and `alarms` mark those that watchers care for."""


class Change(NamedTuple):
    position: int
    names: dict[Kind, list[str]]


def parse(entries: Iterable[Entry]) -> list[Change]:
    return [Change(position, orjson.loads(names)) for position, names in entries]


def announce(transaction: Transaction, names: dict[Kind, list[str]]) -> None:
    """Make `transaction` tell every process what it changes. Call this last."""
    append_capped(transaction, LOG, orjson.dumps(names), LENGTH)


def append_capped(transaction: Transaction, log: str, value: bytes, length: int) -> None:
    """Append to a log that keeps at least `length` entries. Trimming costs, so it is rare."""
    transaction.append.append((log, value))
    if random.random() < _TRIM_SHARE:
        transaction.trim[log] = length
