"""How a stream is stored: a head, a snapshot, and a log of the batches since the snapshot.

The head changes with every write, so a transaction that expects it is the check that nobody wrote
in between. It also holds the stream's present state, so that listing loads no stream.
"""

import secrets
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from tailrace_service.errors import UnavailableError
from tailrace_service.state.recent import remember
from tailrace_service.state.store import Entry, Store, Transaction

if TYPE_CHECKING:
    from tailrace.tails.stream.stream import Batch, Observed, Stream

FORMAT_VERSION = 1
HEADS = "stream-head:"

# A log longer than this, up to twice, is replaced by a snapshot.
_LOG_ENTRIES = 256
_LOG_BYTES = 256 * 1024
_LOADED_TOGETHER = 256
_SAVED = ("snapshot", "recent")


def key_of(part: str, stream_id: str) -> str:
    """The braces are a Redis hash tag, which keeps a stream's keys together."""
    return f"stream-{part}:{{{stream_id}}}"


def parse_head(stored: bytes) -> dict[str, Any]:
    head = orjson.loads(stored)
    if head["format_version"] > FORMAT_VERSION:
        raise UnavailableError("this stream was written by a newer Tailrace: upgrade")
    return head


def _token() -> str:
    return secrets.token_hex(8)


@dataclass(slots=True)
class HeldStream:
    """A stream in memory, and how far it has followed the store."""

    id: str
    stream: "Stream"
    labels: dict[str, str]
    head: bytes | None = None
    """As last read or written; None for a stream that is not stored yet."""
    identity: str = field(default_factory=_token)
    """Tells this stream from an earlier, deleted one of the same id."""
    snapshot: str = ""
    position: int = 0
    entries: int = 0
    log_bytes: int = 0
    unsaved: list[bytes] = field(default_factory=list)
    recent: bytearray = field(default_factory=bytearray)

    def take(self, batch: "Batch") -> "Observed":
        entry = encode(batch)
        self.unsaved.append(entry)
        return self._apply(entry, batch)

    def replay(self, entries: Iterable[Entry]) -> None:
        for position, entry in entries:
            self.position = position
            self._apply(entry, _decode(entry))

    def save(self, transaction: Transaction, *, snapshot: bool = False) -> None:
        """Add what has changed to `transaction`. If that then fails, this object is void."""
        log = key_of("log", self.id)
        if snapshot or self.head is None or self._log_is_long():
            self.snapshot, self.entries, self.log_bytes = _token(), 0, 0
            transaction.put[key_of("snapshot", self.id)] = self.stream.to_bytes()
            transaction.put[key_of("recent", self.id)] = bytes(self.recent)
            transaction.trim[log] = 0
        else:
            transaction.append += [(log, entry) for entry in self.unsaved]
        self.unsaved = []
        key = key_of("head", self.id)
        transaction.expect[key] = self.head
        transaction.put[key] = self.head = orjson.dumps(
            {
                "format_version": FORMAT_VERSION,
                "id": self.id,
                "identity": self.identity,
                "snapshot": self.snapshot,
                "entries": self.entries,
                "labels": self.labels,
                "settings": self.stream.settings.model_dump(),
                "state": self.stream.describe(),
            }
        )

    def _apply(self, entry: bytes, batch: "Batch") -> "Observed":
        self.entries += 1
        self.log_bytes += len(entry)
        observed = self.stream.apply(batch)
        remember(self.recent, batch, observed)
        return observed

    def _log_is_long(self) -> bool:
        # Streams that are fed together must not all write their snapshots in the same commit.
        stagger = 1 + zlib.crc32(self.snapshot.encode()) / 2**32
        return self.entries > stagger * _LOG_ENTRIES or self.log_bytes > stagger * _LOG_BYTES


def encode(batch: "Batch") -> bytes:
    """A log entry: a byte that says whether there are times, the values, then the times."""
    values = batch.values.astype("<f8", copy=False).tobytes()
    if batch.times is None:
        return b"v" + values
    return b"t" + values + batch.times.astype("<i8", copy=False).tobytes()


def _decode(entry: bytes) -> "Batch":
    from tailrace.tails.stream.stream import Batch

    values = np.frombuffer(entry[1:], "<f8")
    if entry.startswith(b"v"):
        return Batch(values)
    count = len(values) // 2
    return Batch(values[:count], values[count:].view("<i8"))


def catch_up(store: Store, held: dict[str, HeldStream], stale: dict[str, bytes]) -> None:
    """Bring `held` up to date for the streams whose stored heads are `stale`'s values.

    A stream that was deleted, or got a new snapshot, while this ran is left out of `held`.
    """
    from tailrace.tails.stream.stream import Stream

    for stream_id, head in stale.items():
        if stream_id in held and held[stream_id].snapshot != parse_head(head)["snapshot"]:
            del held[stream_id]
    waiting = iter(stale)
    while ids := list(islice(waiting, _LOADED_TOGETHER)):
        keys = [key_of("head", name) for name in ids]
        keys += [key_of(part, name) for name in ids if name not in held for part in _SAVED]
        after = {key_of("log", name): held[name].position if name in held else 0 for name in ids}
        values, logs = store.read(keys, after)
        for name in ids:
            stored, found = values[key_of("head", name)], held.pop(name, None)
            if stored is None:
                continue
            head_fields = parse_head(stored)
            if found is None:
                found = HeldStream(
                    name,
                    Stream.from_bytes(values[key_of("snapshot", name)] or b""),
                    head_fields["labels"],
                    identity=head_fields["identity"],
                    snapshot=head_fields["snapshot"],
                    recent=bytearray(values[key_of("recent", name)] or b""),
                )
            if found.snapshot == head_fields["snapshot"]:
                found.replay(logs[key_of("log", name)])
                if found.entries != head_fields["entries"]:
                    raise UnavailableError(f"the stored log of stream {name!r} is not whole")
                found.head, found.labels, held[name] = stored, head_fields["labels"], found
