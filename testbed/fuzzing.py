"""Generated requests and files. Each function raises on a fault, and returns counts by outcome."""

import gzip
import io
import random
from collections import Counter
from contextlib import suppress
from functools import cache

import grpc
import httpx
import numpy as np
import pandas as pd
import schemathesis
from google.protobuf.message_factory import GetMessageClass
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable

import tailrace
from tailrace_service.stubs import inference_pb2, tailrace_pb2

HANG_SECONDS = 120
_READ_BYTES = 2**18
_MODEL_FOR = {
    "quantiles": ["waves", "flows"],
    "forecast": ["flows"],
    "exceedance": ["waves"],
    "scenarios": ["air-scenarios"],
    "predict": ["heights"],
}
_MODELS = ["air-anomalies", "mixed", "sides", "waves", "air-scenarios", "heights"]


def prepare(server, tables):
    """Create what requests can refer to, besides the published models."""
    server.call("PUT", "/v1/datasets/air", content=tables["air"].to_csv(index=False))
    server.call("PUT", "/v1/streams/s")
    values = np.random.default_rng(0).gumbel(size=3000)
    server.post("/v1/streams/s/observations", values=values.tolist())


def _names_for(route, deleting):
    """Names that exist, so that most requests get past the look-up. No request modifies them."""
    route = route.lower()
    if deleting or route.startswith(("put /v1/datasets", "putdataset")):
        return ["scratch"]
    if "dataset" in route:
        return ["air"]
    return next((names for word, names in _MODEL_FOR.items() if word in route), _MODELS)


def _for_each(strategy, check, examples, number):
    @seed(number)
    @settings(
        max_examples=examples,
        deadline=None,
        database=None,
        derandomize=False,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def run(case):
        check(case)

    with suppress(Unsatisfiable):
        run()


def fuzz_rest(server, examples, number):
    """Schemathesis draws requests that fit our OpenAPI document, and ones that break it."""
    counts, chance = Counter(), random.Random(number)

    def send(case):
        route = f"{case.method} {case.path}".lower()
        names = _names_for(route, case.method == "DELETE")
        real = {
            "name": chance.choice(names),
            "id": "s" * (names != ["scratch"]) or "t",
            "version": 1,
        }
        if chance.random() < 0.9:
            case.path_parameters.update(
                {k: v for k, v in real.items() if k in case.path_parameters}
            )
        if isinstance(case.body, dict) and "dataset" in case.body and chance.random() < 0.7:
            case.body["dataset"] = "air"
        try:
            made = case.as_transport_kwargs(base_url=server.url)
            request = server.http.build_request(
                made["method"],
                made["url"],
                params=made["params"] or None,
                headers=made["headers"],
                json=made.get("json"),
                content=made.get("data") or None,
                timeout=HANG_SECONDS,
            )
        except (ValueError, TypeError, httpx.InvalidURL, schemathesis.errors.SchemathesisError):
            return counts.update(["not sendable"])
        with suppress(httpx.LocalProtocolError):
            response = server.http.send(request, stream=True)
            read = b""
            if "event-stream" not in response.headers.get("content-type", ""):
                for piece in response.iter_bytes():
                    if len(read := read + piece) > _READ_BYTES:
                        break
            response.close()
            assert response.status_code < 500, (request, request.content[:2000], read)
            counts[response.status_code] += 1
        return None

    for found in schemathesis.openapi.from_dict(server.get("/openapi.json")).get_all_operations():
        for mode in schemathesis.GenerationMode:
            _for_each(found.ok().as_strategy(generation_mode=mode), send, examples, number)
    return counts


_NUMBERS = st.floats() | st.floats(0, 1) | st.floats(-100, 1000)
_WORDS = [
    "s",
    "air",
    "NO",
    "wave",
    "gev",
    "gpd",
    "lower",
    "sum",
    "rows",
    "FP64",
    "BYTES",
    "anomaly",
]


@cache
def _messages(descriptor, depth=3):
    fields = {
        field.name: _field_values(field, depth)
        for field in descriptor.fields
        if depth or not field.message_type
    }
    few = st.lists(st.sampled_from(sorted(fields)), max_size=5) if fields else st.just([])
    chosen = few.flatmap(lambda names: st.fixed_dictionaries({n: fields[n] for n in names}))
    return chosen.map(lambda values: GetMessageClass(descriptor)(**values))


def _field_values(field, depth):
    kind = field.message_type
    if kind and kind.GetOptions().map_entry:
        key, value = (_field_values(part, depth) for part in kind.fields)
        return st.dictionaries(key, value, max_size=4)
    signed, unsigned = st.integers(-(2**31), 2**31 - 1), st.integers(0, 2**32 - 1)
    by_type = {
        field.CPPTYPE_BOOL: st.booleans(),
        field.CPPTYPE_ENUM: st.just(0),
        field.CPPTYPE_FLOAT: st.floats(width=32),
        field.CPPTYPE_DOUBLE: _NUMBERS,
        field.CPPTYPE_INT32: signed | st.integers(0, 9),
        field.CPPTYPE_INT64: signed | st.integers(0, 9),
        field.CPPTYPE_UINT32: unsigned,
        field.CPPTYPE_UINT64: st.integers(0, 2**64 - 1),
        field.CPPTYPE_STRING: st.text(max_size=20) | st.sampled_from(_WORDS),
    }
    if kind:
        values = _messages(kind, max(0, depth - 1))
    elif field.type == field.TYPE_BYTES:
        values = st.binary(max_size=50) | st.binary(min_size=40, max_size=40)
    else:
        values = by_type[field.cpp_type]
    return st.lists(values, max_size=6) if field.is_repeated else values


def fuzz_grpc(server, examples, number):
    """Messages drawn from our descriptors, and bytes that are no valid message."""
    counts, chance = Counter(), random.Random(number)
    faults = grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN, grpc.StatusCode.UNAVAILABLE

    def send(message):
        if not isinstance(message, bytes):
            names = _names_for(method.name, method.name.startswith("Delete"))
            real = dict.fromkeys(["name", "model_name"], chance.choice(names))
            for field, value in (real | {"id": "t" if names == ["scratch"] else "s"}).items():
                if field in message.DESCRIPTOR.fields_by_name and chance.random() < 0.9:
                    setattr(message, field, value)
        start = server.channel.stream_stream(f"/{service.full_name}/{method.name}")
        raw = message if isinstance(message, bytes) else message.SerializeToString()
        call = start(iter([raw]), timeout=HANG_SECONDS)
        with suppress(grpc.RpcError):
            call.initial_metadata() if method.name.startswith("Watch") else next(call, None)
            call.cancel()
        code = call.code()
        assert code not in (*faults, grpc.StatusCode.DEADLINE_EXCEEDED), (method.name, message)
        counts["OK" if code == grpc.StatusCode.CANCELLED else code.name] += 1

    for file in (tailrace_pb2.DESCRIPTOR, inference_pb2.DESCRIPTOR):
        for service in file.services_by_name.values():
            for method in service.methods:
                _for_each(_messages(method.input_type), send, examples, number)
                _for_each(st.binary(max_size=30), send, 1 + examples // 10, number)
    return counts


def _sound_files():
    days = pd.date_range("2020-01-01", periods=12, name="day")
    frame = pd.DataFrame({"flow": np.linspace(1, 9, 12), "site": list("ab" * 6)}, days)
    frame.to_excel(workbook := io.BytesIO())
    frame.reset_index().to_feather(arrow := io.BytesIO())
    texts = [frame.to_csv(), frame.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y")]
    texts.append(frame.reset_index().to_json(orient="records", lines=True, date_format="iso"))
    files = [text.encode() for text in texts] + [texts[0].encode("utf-16")]
    return [
        *files,
        gzip.compress(files[0], mtime=0),
        frame.to_parquet(),
        arrow.getvalue(),
        workbook.getvalue(),
    ]


def fuzz_readers(examples, number):
    """Read valid files of each format after deleting, overwriting or inserting bytes."""
    counts, files = Counter(), _sound_files()
    pieces = st.binary(max_size=8) | st.text('",;\t\n\r-.:e019{}[]', max_size=8).map(str.encode)
    edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 20), pieces), min_size=1, max_size=5)

    def read(case):
        content = files[case[0]]
        for place, cut, piece in case[1]:
            at = int(place * len(content))
            content = content[:at] + piece + content[at + (cut or len(piece)) :]
        try:
            counts["read"] += len(tailrace.read(content, max_bytes=2**24)) > 0
        except tailrace.InputError:
            counts["refused"] += 1

    _for_each(st.tuples(st.integers(0, len(files) - 1), edits), read, examples, number)
    return counts
