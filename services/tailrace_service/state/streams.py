"""Durable streams. Any process may write to any stream; one thread at a time uses this class."""

import hashlib
import math
import random
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import orjson
from cachetools import LRUCache

from tailrace.errors import InputError
from tailrace.tails.stream.settings import StreamSettings
from tailrace_service.api.formats import to_json
from tailrace_service.errors import (
    ConflictError,
    NotFoundError,
    RefusalError,
    TooLargeError,
    UnavailableError,
)
from tailrace_service.state.changes import Kind, announce, append_capped
from tailrace_service.state.observations import Write, alarms_of, combine
from tailrace_service.state.records import check_name
from tailrace_service.state.store import Store, Transaction, get, values_under
from tailrace_service.state.stream_log import (
    HEADS,
    HeldStream,
    catch_up,
    encode,
    key_of,
    parse_head,
)

T = TypeVar("T")

ALARMS = "alarms"
ALARMS_KEPT = 100_000
KEY_SECONDS = 3600
_CONTENDED_SECONDS = 30


class _Draft(NamedTuple):
    """A transaction that is being built."""

    streams: dict[str, HeldStream]
    stored: dict[str, bytes | None]
    transaction: Transaction
    changed: dict[Kind, list[str]]


def unknown_stream(stream_id: str) -> NotFoundError:
    return NotFoundError(
        f"unknown stream {stream_id!r}: create it with PUT /v1/streams/{stream_id}"
    )


def read_head(store: Store, stream_id: str) -> bytes:
    head = get(store, key_of("head", check_name("stream", stream_id)))
    if head is None:
        raise unknown_stream(stream_id)
    return head


def description(head: bytes) -> dict[str, Any]:
    fields = parse_head(head)
    return {name: fields[name] for name in ("id", "labels", "settings")} | fields["state"]


def describe_all(store: Store) -> list[dict[str, Any]]:
    return sorted(map(description, values_under(store, HEADS).values()), key=lambda s: s["id"])


class Streams:
    def __init__(self, store: Store, most: float = math.inf, held: float = math.inf) -> None:
        """The store takes `most` streams, and this object keeps `held` of them in memory."""
        self._store, self._most = store, most
        self._held: LRUCache[str, HeldStream] = LRUCache(held)
        self._count, self._counted = 0, -math.inf

    def create(self, stream_id: str, settings: StreamSettings, labels: dict[str, str]) -> None:
        """Asking again for the same stream changes nothing; other settings are refused."""

        def change(draft: _Draft) -> None:
            held = draft.streams.get(stream_id)
            if held is None:
                self._make_room(1)
                self._save(draft, _new_stream(stream_id, settings, labels))
            elif held.stream.settings != settings:
                raise ConflictError(
                    f"stream {stream_id!r} exists with other settings: delete it, or use another id"
                )
            elif labels and labels != held.labels:
                held.labels = labels
                self._save(draft, held)

        self._change([stream_id], change)

    def delete(self, stream_id: str) -> None:
        read_head(self._store, stream_id)
        parts = ("head", "snapshot", "recent", "fit-upper", "fit-lower")
        transaction = Transaction(put={key_of(part, stream_id): None for part in parts})
        transaction.trim[key_of("log", stream_id)] = 0
        announce(transaction, {"stream": [stream_id]})
        self._store.commit(transaction)
        self._held.pop(stream_id, None)

    def delete_peak(self, stream_id: str, index: int) -> None:
        def change(draft: _Draft) -> None:
            held = _existing(draft, stream_id)
            held.stream.delete_peak(index)
            draft.changed["peaks"] = [stream_id]
            self._save(draft, held, snapshot=True)

        self._change([stream_id], change)

    def inspect(self, stream_id: str, look: Callable[[HeldStream], T]) -> T:
        """The result of `look` on the stream as it is stored now. `look` must not change it."""
        return self._change([stream_id], lambda draft: look(_existing(draft, stream_id)))

    def write(self, writes: Sequence[Write]) -> list[dict[str, Any] | Exception]:
        """Commit several requests at once. Each gets its answer, or its own refusal."""

        def change(draft: _Draft) -> list[dict[str, Any] | Exception]:
            revisions = {name: held.stream.levels_revision for name, held in draft.streams.items()}
            answers: list[dict[str, Any] | Exception] = []
            for write in writes:
                try:
                    if write.settings is not None:
                        self._make_room(sum(p.id not in draft.streams for p in write.parts))
                    answers.append(_take(draft, write))
                except (InputError, RefusalError) as refusal:
                    answers.append(refusal)
            for name, held in draft.streams.items():
                if held.unsaved:
                    if held.stream.levels_revision != revisions.get(name):
                        draft.changed.setdefault("peaks", []).append(name)
                    self._save(draft, held)
            return answers

        ids = {part.id for write in writes for part in write.parts}
        return self._change(ids, change, [write.key for write in writes if write.key])

    def write_one(self, write: Write) -> dict[str, Any]:
        (answer,) = self.write([write])
        if isinstance(answer, Exception):
            raise answer
        return answer

    def adopt(self, held: HeldStream) -> None:
        """Import a stream from another store."""

        def change(draft: _Draft) -> None:
            if held.id in draft.streams:
                raise ConflictError(f"stream {held.id!r} exists already")
            self._make_room(1)
            self._save(draft, replace(held, head=None))

        self._change([held.id], change)

    def _make_room(self, new: int) -> None:
        """Counting takes time, so other processes' new streams are noticed a second late."""
        if new and (time.monotonic() - self._counted > 1 or self._count + new > self._most):
            self._count, self._counted = self._store.count(HEADS), time.monotonic()
        if new and self._count + new > self._most:
            raise TooLargeError(f"the store is limited to {self._most:,} streams (most_streams)")
        self._count += new

    def _save(self, draft: _Draft, held: HeldStream, snapshot: bool = False) -> None:
        draft.streams[held.id] = held
        draft.changed.setdefault("stream", []).append(held.id)
        held.save(draft.transaction, snapshot=snapshot)

    def _change(
        self, ids: Collection[str], change: Callable[[_Draft], T], keys: Sequence[str] = ()
    ) -> T:
        """Run `change` on the streams as they are stored, and again if another process won."""
        started = time.monotonic()
        while (waited := time.monotonic() - started) < _CONTENDED_SECONDS:
            # Streams leave the cache while they may hold something that the store does not.
            held = {name: self._held.pop(name) for name in ids if name in self._held}
            draft = _Draft(held, self._follow(ids, held, keys), Transaction(), {})
            try:
                result = change(draft)
            except (InputError, RefusalError):
                self._held.update(held)  # Refusals come before any change.
                raise
            if draft.changed:
                announce(draft.transaction, draft.changed)
                position = self._store.commit(draft.transaction)
                if position is None:
                    time.sleep(random.uniform(0, min(0.002 + waited / 10, 0.05)))
                    continue
                for name in draft.changed["stream"]:
                    held[name].position = position
            self._held.update(held)
            return result
        raise UnavailableError("other processes keep writing to the same streams: try again")

    def _follow(
        self, ids: Collection[str], held: dict[str, HeldStream], keys: Sequence[str]
    ) -> dict[str, bytes | None]:
        """Make `held` hold those of `ids` that exist, and return the values of `keys`."""
        heads = {name: key_of("head", name) for name in ids}
        while True:
            stored = self._store.read([*heads.values(), *keys]).values
            stale = {}
            for name, key in heads.items():
                if (head := stored[key]) is None:
                    held.pop(name, None)
                elif name not in held or held[name].head != head:
                    stale[name] = head
            # Loading takes long enough for a busy writer to move on, so it is followed by a second
            # look. Catching up on a log is quick, and so has a fair chance to commit first.
            loading = not stale.keys() <= held.keys()
            if stale:
                catch_up(self._store, held, stale)
            if not loading and stale.keys() <= held.keys():
                return stored


def _new_stream(stream_id: str, settings: StreamSettings, labels: dict[str, str]) -> HeldStream:
    from tailrace.tails.stream.stream import Stream

    return HeldStream(stream_id, Stream(**settings.model_dump()), labels)


def _existing(draft: _Draft, stream_id: str) -> HeldStream:
    if stream_id not in draft.streams:
        raise unknown_stream(stream_id)
    return draft.streams[stream_id]


def _take(draft: _Draft, write: Write) -> dict[str, Any]:
    """Validate a whole request before applying any of it to its streams."""
    checked = []
    for part in write.parts:
        if write.settings is not None and part.id not in draft.streams:
            held = _new_stream(part.id, write.settings, part.labels)
        else:
            held = _existing(draft, part.id)
        if part.labels and held.labels and part.labels != held.labels:
            raise ConflictError(f"stream {part.id!r} has other labels: give each series its own id")
        checked.append((held, held.stream.check(part.values, part.times)))

    if write.key:
        digest = hashlib.sha256(b"" if write.order is None else write.order.tobytes())
        for held, batch in checked:
            digest.update(b"%b %d %b" % (held.id.encode(), len(batch.values), encode(batch)))
        # A key is forgotten with its stream, or a new stream of that id would miss the values.
        identity = checked[0][0].identity if write.order is None else None
        claim = {"identity": identity, "request": digest.hexdigest()}
        stored = draft.stored[write.key]
        if stored and (earlier := orjson.loads(stored))["identity"] == identity:
            if earlier["request"] != claim["request"]:
                raise ConflictError("this idempotency key was used for other observations")
            return earlier["answer"]

    observed, alarms = [], []
    for part, (held, batch) in zip(write.parts, checked, strict=True):
        draft.streams[held.id], held.labels = held, held.labels or part.labels
        observed.append(held.take(batch))
        for alarm in alarms_of(held.id, held.labels, observed[-1]):
            alarms.append(alarm)
            append_capped(draft.transaction, ALARMS, to_json(alarm), ALARMS_KEPT)
            draft.changed["alarms"] = []
    answer = combine(write, observed) | {"alarms": alarms}
    if write.key:
        draft.transaction.expect.setdefault(write.key, stored)
        draft.stored[write.key] = record = to_json(claim | {"answer": answer})
        draft.transaction.put_for[write.key] = record, KEY_SECONDS
    return answer
