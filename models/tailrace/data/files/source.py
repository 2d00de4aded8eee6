"""Opens a path, standard input or a file object, unpacks it, and tells its format by content."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import select
import stat
import sys
import time
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import chardet

from tailrace.data import names
from tailrace.data.notes import listed, shown
from tailrace.errors import InputError

BLOCK_BYTES = 1 << 22
LONGEST_RECORD = 1 << 23
_QUIET_SECONDS = 0.25

_SIGNATURES = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow stream",
    **dict.fromkeys([b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF"], "netcdf"),
    b"\xd0\xcf\x11\xe0": "workbook",
    b"PK\x03\x04": "zip",
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ": "xz",
}
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_UNPACKERS: dict[str, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
# A table has too few letters to tell one old code page from another, so only the commonest is
# on offer. The `encoding` option names any other.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def check_size(size: int, max_bytes: int | None) -> None:
    if max_bytes is not None and size > max_bytes:
        raise InputError(f"the data is larger than {max_bytes / 2**20:,.0f} MiB once unpacked")


class Source(io.RawIOBase):
    """Bytes read once from the start, counted against a limit."""

    def __init__(self, file: IO[bytes], max_bytes: int | None, live: bool = False) -> None:
        self.file = file
        self.max_bytes = max_bytes
        self.live = live and _is_pipe(file)
        self._count = 0
        plain = isinstance(file, io.BufferedReader | io.BufferedRandom | io.BytesIO)
        self.seeks = plain and file.seekable() and file.tell() == 0
        self._pending = self._arrived(_QUIET_SECONDS)
        marks = (kind for mark, kind in _SIGNATURES.items() if self._pending.startswith(mark))
        self.format = next(marks, "text")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._pending or self._arrived()
        size = min(len(buffer), len(data))
        buffer[:size], self._pending = data[:size], memoryview(data)[size:]  # type: ignore[assignment]
        return size

    def blocks(self) -> Iterator[bytes]:
        first, self._pending = bytes(self._pending), b""
        yield first
        yield from iter(self._arrived, b"")

    def whole(self) -> IO[bytes]:
        """The same bytes as a file that can seek."""
        if self.seeks:
            self.file.seek(0)
            return self.file
        return io.BytesIO(b"".join(self.blocks()))

    def texts(self, encoding: str | None) -> Iterator[str]:
        """Pieces of text that end at line ends, all of which are turned into newlines."""
        head = bytes(self._pending)
        if b"\0" not in head[:4096] and "\ufffd" not in head.decode(errors="replace")[:-1]:
            encoding = encoding or "utf-8"  # A detector would judge by the first lines alone.
        encoding = encoding or chardet.detect(head, include_encodings=_ENCODINGS)["encoding"]
        decoder = io.IncrementalNewlineDecoder(
            codecs.getincrementaldecoder(encoding or "utf-8")("replace"), translate=True
        )
        rest = ""
        for block in self.blocks():
            text, newline, rest = (rest + decoder.decode(block)).rpartition("\n")
            if len(rest) > LONGEST_RECORD and not rest.lstrip().startswith(("[", "{")):
                raise InputError(f"a line is longer than {LONGEST_RECORD >> 20} MiB")
            if newline or len(rest) > LONGEST_RECORD:  # JSON may come as one line
                yield text + newline if newline else rest
                rest = rest if newline else ""
        if rest := rest + decoder.decode(b"", final=True):
            yield rest + "\n"

    def _arrived(self, patience: float = 0.0) -> bytes:
        """A full block; from a live pipe, what is there once anything is."""
        if self.live:
            parts = [self.file.read1(BLOCK_BYTES)]  # type: ignore[attr-defined]
            deadline = time.monotonic() + patience
            while parts[-1] and sum(map(len, parts)) < BLOCK_BYTES:
                if not select.select([self.file], [], [], max(0, deadline - time.monotonic()))[0]:
                    break
                parts.append(self.file.read1(BLOCK_BYTES))  # type: ignore[attr-defined]
            data = b"".join(parts)
        else:
            data = self.file.read(BLOCK_BYTES)
        data = data.encode() if isinstance(data, str) else data
        self._count += len(data)
        check_size(self._count, self.max_bytes)
        return data


def local_path(source: Any) -> Path | None:
    """The path that `source` names, or None for standard input and file objects."""
    if not isinstance(source, str | os.PathLike) or source == "-":
        return None
    if "://" in str(source):
        raise InputError(f"{shown(str(source))} is a URL; download the file and give its path")
    path = Path(source).expanduser()
    if not os.path.exists(path):
        raise InputError(f"there is no file {shown(str(source), 300)}")
    return path.absolute()


def is_zarr(path: Path) -> bool:
    return any((path / name).exists() for name in ("zarr.json", ".zgroup"))


def open_source(
    source: Any, member: str | None, max_bytes: int | None, live: bool, stack: ExitStack
) -> Source:
    if (path := local_path(source)) is not None:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
    elif isinstance(source, bytes | bytearray | memoryview):
        file = io.BytesIO(source)
    elif isinstance(source, str):
        file = sys.stdin.buffer
    elif hasattr(source, "read"):
        file = source
    else:
        raise InputError(f"expected a path or an open file, not {type(source).__name__}")
    opened = Source(file, max_bytes, live)
    if opened.format in _UNPACKERS:
        opened = Source(_UNPACKERS[opened.format](io.BufferedReader(opened)), max_bytes)
    if opened.format == "zip":
        opened = _from_zip(opened.whole(), member, max_bytes)
    if opened.format in _UNPACKERS or opened.format == "zip":
        raise InputError("the file is an archive inside an archive; unpack it first")
    return opened


def _from_zip(file: IO[bytes], member: str | None, max_bytes: int | None) -> Source:
    archive = zipfile.ZipFile(file)
    for item in archive.infolist():
        if item.flag_bits & 1 or item.header_offset < 0 or item.compress_type not in _ZIP_METHODS:
            raise InputError("the archive is damaged, encrypted or packed in an unusual way")
    check_size(sum(item.file_size for item in archive.infolist()), max_bytes)
    members = [name for name in archive.namelist() if not name.endswith("/")]
    if any(name.startswith("xl/") or name == "content.xml" for name in members):
        file.seek(0)
        workbook = Source(file, max_bytes)
        workbook.format = "workbook"
        return workbook
    members = [name for name in members if not name.startswith("__MACOSX")]
    # The DWD packs one table among many files of metadata.
    tables = [name for name in members if name.startswith("produkt_")] or members
    if member is None and len(tables) != 1:
        raise InputError(f"the archive holds several files; set sheet to one of {listed(members)}")
    chosen = tables[0] if member is None else names.find_name(member, members, "file")
    return Source(archive.open(chosen), max_bytes)


def _is_pipe(file: Any) -> bool:
    try:
        return hasattr(file, "read1") and not stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except OSError:
        return False
