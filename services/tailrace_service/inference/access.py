"""Who may call, and how often: the same rules on every transport."""

import logging
from collections.abc import Mapping
from functools import lru_cache
from hmac import compare_digest
from time import monotonic
from urllib.parse import urlsplit

from tailrace.bundle.question import Scope
from tailrace.errors import InputError
from tailrace_service.errors import ForbiddenError, TooManyError, UnauthenticatedError
from tailrace_service.inference.keys import ALL_SCOPES, Key, parse_keys
from tailrace_service.settings import ServerSettings, is_loopback

Headers = Mapping[bytes, bytes]

log = logging.getLogger(__name__)


class Access:
    def __init__(self, settings: ServerSettings) -> None:
        self.needs_key = settings.needs_key
        self._file, self._rate = settings.keys_file, settings.key_rate
        self._origins = {origin.encode() for origin in settings.cors_origins}
        given = (settings.query_key, frozenset(["query"])), (settings.api_key, ALL_SCOPES)
        self._fixed = [Key(key.get_secret_value().encode(), scopes) for key, scopes in given if key]
        # For each key, the time up to which its requests have used its rate.
        self._used_until: dict[bytes, float] = {}
        self._applied = self._seen = self._read()
        if self._applied is None:
            raise InputError("the keys file cannot be read")
        keys, problems = parse_keys(self._applied)
        if problems or (self._file and not keys):
            raise InputError(problems[0] if problems else "the keys file holds no key")
        self._take(keys)

    def admit(self, headers: Headers, scope: Scope | None) -> None:
        """`check`, and count the request against its key's rate, of which a second may be saved."""
        if key := self.check(headers, scope):
            now, rate = monotonic(), key.rate or self._rate
            until = max(now - 1, self._used_until.get(key.secret, -1)) + 1 / rate
            if until > now + 1e-9:
                raise TooManyError(f"this key is limited to {rate:,} requests a second")
            self._used_until[key.secret] = until

    def check(self, headers: Headers, scope: Scope | None) -> Key | None:
        """Require a key with `scope`, unless that is None."""
        if not self.needs_key:
            self._keep_pages_out(headers)
            return None
        if scope is None:
            return None
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        # Found by its salted hash, so the time taken tells nothing of any key, however many.
        found = self._keys.get(hash(given := given.strip()))
        if not (found and compare_digest(given, found.secret) and scheme.lower() == b"bearer"):
            raise UnauthenticatedError("send the API key as `Authorization: Bearer KEY`")
        if scope not in found.scopes:
            raise ForbiddenError(f"this needs a key with the {scope} scope")
        return found

    def follow_file(self) -> bool:
        """Take up a changed keys file once it has stood still for two calls, and say so.

        A bad line lets nobody in and stops no other line, so a slip never keeps an old key alive.
        """
        before, self._seen = self._seen, self._read()
        if self._seen != before or self._seen == self._applied:
            return False
        self._applied = self._seen
        keys, problems = parse_keys(self._applied or b"")
        for problem in ["the keys file cannot be read"] if self._applied is None else problems:
            log.error("keys left out", extra={"error": problem})
        self._take(keys)
        log.info("keys changed", extra={"keys": len(self._keys)})
        return True

    def _take(self, keys: list[Key]) -> None:
        self._keys = {hash(key.secret): key for key in self._fixed + keys}

    def _read(self) -> bytes | None:
        try:
            return self._file.read_bytes() if self._file else b""
        except OSError:
            return None

    def _keep_pages_out(self, headers: Headers) -> None:
        """A browser lets any page reach loopback.

        A page that points its own name at 127.0.0.1 gives itself away by its Host, one that calls
        across sites by its Origin, and one that embeds a URL by the fetch metadata.
        """
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if not _names_loopback(host):
            raise ForbiddenError("without an API key, only localhost and 127.0.0.1 may be called")
        if origin is not None:
            foreign = origin not in (b"http://" + host, b"https://" + host, *self._origins)
        else:
            foreign = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and (
                headers.get(b"sec-fetch-dest") != b"document"
            )
        if foreign:
            raise ForbiddenError("without an API key, other sites' pages may not call this service")


@lru_cache(maxsize=16)
def _names_loopback(host: bytes) -> bool:
    try:
        return not host or is_loopback(urlsplit("//" + host.decode()).hostname or "")
    except ValueError:
        return False
