"""Moving models, data sets and streams between stores, as one zip file.

It holds `tailrace.json`, which lists the records, and each file under `files/` by its hash.
"""

import hashlib
import zipfile
import zlib
from collections.abc import Collection
from typing import BinaryIO

from pydantic import BaseModel, ValidationError

from tailrace.bundle.inspection import check_graph
from tailrace.bundle.manifest import Manifest
from tailrace.data.notes import shown
from tailrace.errors import InputError
from tailrace.schema import describe_problems
from tailrace.tails.stream.stream import Stream
from tailrace.tasks.table import StoredManifest, open_bundle
from tailrace_service.api import limits
from tailrace_service.errors import ConflictError, NotFoundError
from tailrace_service.state import State
from tailrace_service.state.datasets import Dataset
from tailrace_service.state.observations import Labels
from tailrace_service.state.recent import recall
from tailrace_service.state.records import Digest, StoredRecord, check_name
from tailrace_service.state.registry import ModelHistory
from tailrace_service.state.stream_log import HeldStream
from tailrace_service.state.streams import Streams, describe_all

_INDEX = "tailrace.json"
_LARGEST_FILE = 2 * limits.UPLOAD_BYTES


class StoredStream(BaseModel):
    id: str
    labels: Labels
    snapshot_sha256: Digest
    recent_sha256: Digest


class Contents(StoredRecord):
    models: list[ModelHistory]
    datasets: list[Dataset]
    streams: list[StoredStream]


def write_archive(state: State, file: BinaryIO, only: Collection[str] = ()) -> Contents:
    """Everything, or what has one of the names in `only`. Each item is as of one moment."""
    models, datasets = state.registry.all(), state.datasets.all()
    ids = [stream["id"] for stream in describe_all(state.store)]
    if unknown := set(only) - {*ids, *(m.name for m in models), *(d.name for d in datasets)}:
        raise NotFoundError(f"no model, data set or stream is named {shown(min(unknown))}")
    streams, written = Streams(state.store, held=1), set()
    with zipfile.ZipFile(file, "w") as archive:

        def add(content: bytes) -> str:
            if (digest := _digest(content)) not in written:
                archive.writestr(f"files/{digest}", content)
                written.add(digest)
            return digest

        def add_stream(held: HeldStream) -> StoredStream:
            return StoredStream(
                id=held.id,
                labels=held.labels,
                snapshot_sha256=add(held.stream.to_bytes()),
                recent_sha256=add(bytes(held.recent)),
            )

        contents = Contents(
            models=[model for model in models if not only or model.name in only],
            datasets=[dataset for dataset in datasets if not only or dataset.name in only],
            streams=[streams.inspect(name, add_stream) for name in ids if not only or name in only],
        )
        digests = [d for model in contents.models for v in model.versions for d in v.digests]
        for digest in digests + [dataset.sha256 for dataset in contents.datasets]:
            add(state.files.get(digest))
        archive.writestr(_INDEX, contents.dump())
    return contents


def read_archive(state: State, file: BinaryIO) -> Contents:
    """Check all of an archive, and only then store what is new in it, which is returned.

    What the store holds already is passed over if it is the same, so a run can be repeated.
    """
    try:
        with zipfile.ZipFile(file) as archive:
            reader = _ArchiveReader(archive, state)
            new = reader.new_contents()
            reader.store(new)
            return new
    except ValidationError as error:
        raise InputError(f"the archive is damaged: {describe_problems(error.errors())}") from None
    except (zipfile.BadZipFile, zlib.error, NotImplementedError):
        raise InputError("the file is damaged, or was not written by `tailrace export`") from None


def check_bundle(manifest_json: bytes, graph: bytes) -> Manifest:
    """Refuse a bundle from elsewhere unless it is sound and runs."""
    manifest = StoredManifest.from_json(manifest_json)
    check_graph(manifest, graph)
    try:
        open_bundle(manifest_json, graph, "cpu").warm()
    # Whatever fails here, the bundle is the cause.
    except Exception as error:
        raise InputError(f"the model does not run: {' '.join(str(error).split())[:200]}") from None
    return manifest


class _ArchiveReader:
    def __init__(self, archive: zipfile.ZipFile, state: State) -> None:
        self._archive, self._state = archive, state
        self._streams = Streams(state.store, state.settings.most_streams, held=1)

    def new_contents(self) -> Contents:
        contents = Contents.load(self._member(_INDEX))
        return Contents(
            models=list(filter(self._is_new_model, contents.models)),
            datasets=list(filter(self._is_new_dataset, contents.datasets)),
            streams=list(filter(self._is_new_stream, contents.streams)),
        )

    def store(self, contents: Contents) -> None:
        for history in contents.models:
            self._state.registry.adopt(history, self._file)
        for dataset in contents.datasets:
            self._state.datasets.add(self._file(dataset.sha256), **dataset.model_dump())
        for stream in contents.streams:
            self._streams.adopt(self._held(stream))

    def _is_new_model(self, history: ModelHistory) -> bool:
        numbers = [version.version for version in history.versions]
        if history.live not in numbers or max(numbers) > history.last_version:
            raise InputError(f"the archive's record of model {shown(history.name)} is damaged")
        if there := self._state.registry.find(history.name):
            return _refuse_other("model", history.name, there.versions == history.versions)
        for version in history.versions:
            if check_bundle(*map(self._file, version.digests)).task != history.task:
                raise InputError(f"model {history.name!r} has versions of another task")
        return True

    def _is_new_dataset(self, dataset: Dataset) -> bool:
        try:
            there = self._state.datasets.get(dataset.name)
        except NotFoundError:
            self._state.datasets.check(self._file(dataset.sha256), dataset.kind)
            return True
        return _refuse_other("data set", dataset.name, there.sha256 == dataset.sha256)

    def _is_new_stream(self, stream: StoredStream) -> bool:
        snapshot = self._held(stream).stream.to_bytes()
        try:
            there = self._streams.inspect(stream.id, lambda held: held.stream.to_bytes())
        except NotFoundError:
            return True
        return _refuse_other("stream", stream.id, there == snapshot)

    def _held(self, stream: StoredStream) -> HeldStream:
        recent = bytearray(self._file(stream.recent_sha256))
        try:
            recall(recent)
        except ValueError:
            raise InputError(f"the archive's stream {shown(stream.id)} is damaged") from None
        opened = Stream.from_bytes(self._file(stream.snapshot_sha256))
        return HeldStream(check_name("stream", stream.id), opened, stream.labels, recent=recent)

    def _file(self, digest: str) -> bytes:
        content = self._member(f"files/{digest}")
        if _digest(content) != digest:
            raise InputError(f"the archive's file {digest[:12]} is damaged")
        return content

    def _member(self, name: str) -> bytes:
        try:
            member = self._archive.getinfo(name)
        except KeyError:
            raise InputError(
                f"the archive lacks {name[:20]}: is it from `tailrace export`?"
            ) from None
        limits.require_at_most(member.file_size, _LARGEST_FILE, "a file's size in bytes")
        return self._archive.read(member)


def _refuse_other(kind: str, name: str, same: bool) -> bool:
    if not same:
        raise ConflictError(
            f"another {kind} named {name!r} is stored here, so nothing was imported: "
            "delete it, or export without it"
        )
    return False


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
