"""Stored records: JSON with a format version, and the names they go by."""

import re
from datetime import UTC, datetime
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field

from tailrace.errors import InputError
from tailrace_service.errors import UnavailableError

FORMAT_VERSION = 1
NAME_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.:-]{0,127}$"

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
"""A SHA-256 hash, which is also a file's name."""


class StoredRecord(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)

    format_version: int = FORMAT_VERSION

    def dump(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def load(cls, stored: bytes) -> Self:
        # The version first, since a later format need not fit this schema.
        if StoredRecord.model_validate_json(stored).format_version > FORMAT_VERSION:
            raise UnavailableError("this record was written by a newer Tailrace: upgrade")
        return cls.model_validate_json(stored)


def check_name(kind: str, name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InputError(
            f"{name[:130]!r} cannot name a {kind}: use 1 to 128 letters, digits, '_', '.', ':' "
            "and '-', starting with a letter or digit"
        )
    return name


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
