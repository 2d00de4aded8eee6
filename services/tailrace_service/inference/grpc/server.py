"""The gRPC server. Every method passes one wrapper for access, errors and metrics."""

import logging
from collections.abc import AsyncIterator, Callable
from time import perf_counter
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from tailrace.errors import InputError
from tailrace_service import errors
from tailrace_service.api import limits
from tailrace_service.api.scopes import SCOPES
from tailrace_service.inference.grpc.messages import headers_of
from tailrace_service.inference.grpc.protocol import InferenceService
from tailrace_service.inference.grpc.service import TailraceService
from tailrace_service.inference.metrics import route_metrics
from tailrace_service.inference.plane import Plane
from tailrace_service.inference.pressure import PRESSURE
from tailrace_service.settings import ServerSettings
from tailrace_service.stubs import inference_pb2, tailrace_pb2

_CODES: dict[type, grpc.StatusCode] = {
    InputError: grpc.StatusCode.INVALID_ARGUMENT,
    DecodeError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.UnauthenticatedError: grpc.StatusCode.UNAUTHENTICATED,
    errors.ForbiddenError: grpc.StatusCode.PERMISSION_DENIED,
    errors.NotFoundError: grpc.StatusCode.NOT_FOUND,
    errors.ConflictError: grpc.StatusCode.ALREADY_EXISTS,
    errors.TooLargeError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.TooManyError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.UnavailableError: grpc.StatusCode.UNAVAILABLE,
}

log = logging.getLogger(__name__)


class GrpcServer:
    def __init__(self, plane: Plane, settings: ServerSettings) -> None:
        self._server = grpc.aio.server(
            options=[
                ("grpc.so_reuseport", int(settings.workers > 1)),
                ("grpc.max_receive_message_length", limits.BODY_BYTES),
                # Lets a watcher find out with pings that its connection has died.
                ("grpc.http2.min_ping_interval_without_data_ms", 5000),
                ("grpc.keepalive_permit_without_calls", 1),
                ("grpc.enable_channelz", 0),
            ],
            maximum_concurrent_rpcs=limits.REQUESTS_AT_ONCE + settings.most_watchers,
        )
        services: dict[Any, TailraceService | InferenceService] = {
            tailrace_pb2.DESCRIPTOR.services_by_name["Tailrace"]: TailraceService(plane),
            inference_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"]: InferenceService(
                plane
            ),
        }
        for service, servicer in services.items():
            handlers = {
                method.name: _handler(plane, method, servicer.handler(method))
                for method in service.methods
            }
            self._server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(service.full_name, handlers)]
            )
        self._names = [service.full_name for service in services]
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflected = [*self._names, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(reflected, self._server)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        address = f"{host}:{settings.grpc_port}"
        if settings.tls_key and settings.tls_certificate:
            pair = settings.tls_key.read_bytes(), settings.tls_certificate.read_bytes()
            self._server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        else:
            self._server.add_insecure_port(address)

    async def start(self) -> None:
        await self._set_health(health_pb2.HealthCheckResponse.NOT_SERVING)
        await self._server.start()

    async def set_serving(self) -> None:
        await self._set_health(health_pb2.HealthCheckResponse.SERVING)

    async def stop(self, grace: float) -> None:
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace)

    async def _set_health(self, status: int) -> None:
        for name in ("", *self._names):
            await self._health.set(name, status)


def _handler(plane: Plane, method: MethodDescriptor, answer: Callable[..., Any]) -> Any:
    """`answer` takes one request and the call's context, and gives or yields messages.

    Where the client streams, it is called for each request in turn.
    """
    parse = GetMessageClass(method.input_type).FromString
    scope = SCOPES[method.name]
    record = route_metrics("grpc", method.name, "OK").record

    admit = plane.access.admit

    async def respond(request: bytes, context: Any, started: float) -> bytes:
        response = await PRESSURE.serve(len(request), started, answer, parse(request), context)
        return response.SerializeToString()

    async def refuse(context: Any, error: Exception, started: float) -> NoReturn:
        code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), None)
        detail = str(error).encode(errors="replace").decode()[:2000]
        if code is None:
            log.error("request failed", exc_info=error)
            code, detail = grpc.StatusCode.INTERNAL, errors.INTERNAL
        route_metrics("grpc", method.name, code.name).record(started)
        later = isinstance(error, errors.TooManyError | errors.UnavailableError)
        await context.abort(code, detail, (("retry-after", "1"),) if later else ())
        raise AssertionError("abort returned")

    async def unary(request: bytes, context: Any) -> bytes:
        started = perf_counter()
        try:
            admit(headers_of(context), scope)
            response = await respond(request, context, started)
        except Exception as error:
            await refuse(context, error, started)
        record(started)
        return response

    async def in_turn(_: Any, context: Any) -> None:
        started, headers = perf_counter(), headers_of(context)
        try:
            plane.access.check(headers, scope)
            while (request := await context.read()) is not grpc.aio.EOF:
                started = perf_counter()
                admit(headers, scope)
                response = await respond(request, context, started)
                record(started)
                await context.write(response)
        except grpc.aio.BaseError:
            raise  # The caller has gone.
        except Exception as error:
            await refuse(context, error, started)

    async def streaming(request: bytes, context: Any) -> AsyncIterator[bytes]:
        started = perf_counter()
        try:
            admit(headers_of(context), scope)
            async for response in answer(parse(request), context):
                yield response.SerializeToString()
        except Exception as error:
            await refuse(context, error, started)
        record(started)

    if method.client_streaming:
        return grpc.stream_stream_rpc_method_handler(in_turn)
    if method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(streaming)
    return grpc.unary_unary_rpc_method_handler(unary)
