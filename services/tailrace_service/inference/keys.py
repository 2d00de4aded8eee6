"""The keys file: on each line a key, its scopes, and perhaps its own rate."""

import re
from typing import NamedTuple, get_args

from tailrace.bundle.question import Scope
from tailrace_service.settings import SHORTEST_KEY

ALL_SCOPES = frozenset(get_args(Scope))


class Key(NamedTuple):
    secret: bytes
    scopes: frozenset[str]
    rate: int | None = None
    """Requests a second."""


def parse_keys(content: bytes) -> tuple[list[Key], list[str]]:
    """The keys, and what is wrong with the other lines, in words that give no key away."""
    keys, problems = [], []
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        secret, *rest = line.split(maxsplit=1)
        words = "".join(rest).partition("#")[0].replace(",", " ").lower().split()
        rate = int(words.pop()[:-2]) if words and re.fullmatch(r"[1-9]\d*/s", words[-1]) else None
        if len(secret) < SHORTEST_KEY or not words or not ALL_SCOPES.issuperset(words):
            problems.append(
                f"keys file, line {number}: write a key of at least {SHORTEST_KEY} characters, "
                "then some of query, streams and admin, and if you like a rate such as 100/s"
            )
        else:
            scopes = ALL_SCOPES if "admin" in words else frozenset(words)
            keys.append(Key(secret.encode(), scopes, rate))
    return keys, problems
