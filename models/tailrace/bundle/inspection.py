"""Checking a bundle that comes from elsewhere, before any runtime opens it."""

from collections.abc import Iterator

import onnx
from google.protobuf.message import DecodeError, Message

from tailrace.bundle import GRAPH_FILE, MANIFEST_FILE
from tailrace.bundle.manifest import Manifest
from tailrace.data.notes import shown
from tailrace.errors import InputError

_STANDARD_DOMAINS = ("", "ai.onnx.ml")


def check_graph(manifest: Manifest, graph: bytes) -> None:
    """Refuse a graph that is damaged, would read other files, or needs code beyond the standard."""
    manifest.check_digest(graph)
    try:
        model = onnx.ModelProto.FromString(graph)
    except DecodeError:
        raise InputError(f"{GRAPH_FILE} is not an ONNX graph") from None
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
            raise InputError(f"{GRAPH_FILE} has an external tensor, which would read another file")
        if isinstance(part, onnx.NodeProto) and not (
            part.domain in _STANDARD_DOMAINS and onnx.defs.has(part.op_type, part.domain)
        ):
            raise InputError(f"{GRAPH_FILE} has the custom operator {shown(part.op_type)}")
    for listed, found in (
        (manifest.inputs, model.graph.input),
        (manifest.outputs, model.graph.output),
    ):
        if {tensor.name for tensor in listed} != {tensor.name for tensor in found}:
            raise InputError(f"{GRAPH_FILE} has other inputs or outputs than {MANIFEST_FILE} says")


def _parts(message: Message) -> Iterator[Message]:
    """Every message inside: tensors also hide in attributes, subgraphs and functions."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from _parts(inner)
