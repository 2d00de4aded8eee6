"""A short cut through uvicorn for small requests to hot routes.

uvicorn's ASGI cycle costs more than all else in a one-row request: a scope, an event, a timer, and
one write for the head and one for the body. Such a request skips it and goes to the same
`App.answer`. Anything out of the ordinary, a refused key included, takes uvicorn's own way.
"""

import asyncio
from functools import lru_cache
from time import perf_counter
from typing import Any

from starlette.responses import Response, StreamingResponse
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from tailrace_service.api import limits
from tailrace_service.errors import RefusalError
from tailrace_service.inference.http.app import App
from tailrace_service.inference.http.hot import Call, HotRoute
from tailrace_service.inference.threads import SMALL_BYTES

_JSON_REPLY = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
_UNUSUAL_HEADERS = frozenset([b"expect", b"transfer-encoding", b"upgrade", b"origin"])


class _Exchange:
    """Stands where uvicorn keeps its cycle, with the attributes that its protocol uses."""

    disconnected = response_started = response_complete = False
    keep_alive = True
    message_event = asyncio.Event()  # uvicorn sets it when the connection is lost; nobody waits.

    def __init__(self, target: tuple[HotRoute, tuple[str, ...], bytes], headers: Any) -> None:
        self.target, self.headers = target, headers
        self.parts: list[bytes] = []


@lru_cache(maxsize=4096)
def _target(app: App, method: bytes, url: bytes) -> tuple[HotRoute, tuple[str, ...], bytes] | None:
    path, _, query = url.partition(b"?")
    if b"%" in path or b"#" in url or not path.isascii():
        return None
    found = app.hot.find(method.decode(), path.decode())
    return (*found, query) if found and not found[0].endless else None


class HotProtocol(HttpToolsProtocol):
    app: App
    cycle: Any
    _arriving: _Exchange | None = None
    _watched: Any = None
    _task: asyncio.Task[None] | None = None
    _head_bytes: int | None = 0
    """What came while a request's head was incomplete; None while its body is coming."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        self._sent: dict[bytes, bytes] = {}
        """The headers as they came. The parser fills it without a call into Python."""
        self.on_header = self._sent.__setitem__  # type: ignore[method-assign, assignment]
        super().__init__(*arguments, **named)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._idle_timer = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        if self._task:
            self._task.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """uvicorn would gather a head of any length."""
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > limits.HEAD_BYTES and not self.transport.is_closing():
            self.transport.write(
                STATUS_LINE[431] + b"connection: close\r\ncontent-length: 0\r\n\r\n"
            )
            self.transport.close()

    def on_message_begin(self) -> None:
        self.url = b""
        self._sent.clear()

    def on_headers_complete(self) -> None:
        parser, self._head_bytes = self.parser, None
        headers = {name.lower(): value.rstrip() for name, value in self._sent.items()}
        target = _target(self.app, parser.get_method(), self.url) if len(self.url) < 512 else None
        if (
            target is None
            or not (self.cycle is None or self.cycle.response_complete)
            or self.flow.write_paused
            or int(headers.get(b"content-length", 0)) > SMALL_BYTES
            or not _UNUSUAL_HEADERS.isdisjoint(headers)
            or not parser.should_keep_alive()
            or parser.get_http_version() != "1.1"
        ):
            return self._hand_over(headers)
        try:
            self.app.plane.access.admit(headers, target[0].scope)
        except RefusalError:
            return self._hand_over(headers)
        self.cycle = self._arriving = _Exchange(target, headers)
        return None

    def _hand_over(self, headers: dict[bytes, bytes]) -> None:
        url = self.url
        super().on_message_begin()
        self.url = url
        for header in headers.items():
            super().on_header(*header)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._arriving is None:
            super().on_body(body)
        else:
            self._arriving.parts.append(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        if self._arriving is None:
            self.scope["arrived"] = perf_counter()  # type: ignore[typeddict-unknown-key]
            super().on_message_complete()
        else:
            self._task = self.loop.create_task(self._answer(self._arriving, perf_counter()))
            self._arriving = None

    async def _answer(self, exchange: _Exchange, arrived: float) -> None:
        route, parameters, query = exchange.target
        call = Call(self.app.plane, exchange.headers, query, b"".join(exchange.parts))
        reply = await self.app.answer(route, parameters, call, arrived)
        exchange.parts.clear()
        if self.transport.is_closing():
            return
        if isinstance(reply, bytes):
            self.transport.write(_JSON_REPLY % (len(reply), reply))
        else:
            await self._send(reply)
        exchange.response_complete = True
        if not exchange.keep_alive:
            self.transport.close()
        elif self.pipeline:
            self.on_response_complete()

    async def _send(self, reply: Response) -> None:
        head = [STATUS_LINE[reply.status_code], *(b"%b: %b\r\n" % h for h in reply.raw_headers)]
        if not isinstance(reply, StreamingResponse):
            self.transport.write(b"".join([*head, b"\r\n", reply.body]))
            return
        self.transport.write(b"".join([*head, b"transfer-encoding: chunked\r\n\r\n"]))
        try:
            async for piece in reply.body_iterator:
                if self.transport.is_closing():
                    return
                if piece:
                    self.transport.write(b"%x\r\n%b\r\n" % (len(piece), piece))  # type: ignore[str-format]
                    await self.flow.drain()
            self.transport.write(b"0\r\n\r\n")
        except Exception:
            self.logger.exception("an answer broke off")
            self.transport.close()

    def _close_if_idle(self) -> None:
        """One timer for the connection, where uvicorn sets and cancels one for each request."""
        callers_turn = self.cycle is None or self.cycle.response_complete or self._arriving
        if callers_turn and self.cycle is self._watched:
            self.transport.close()
        else:
            self._watched = self.cycle if callers_turn else None
            self._idle_timer = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)
