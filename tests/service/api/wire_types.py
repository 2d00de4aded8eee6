"""The types of a protobuf message and of a REST schema, in one notation so that they compare.

A type is a set of alternatives. Each is the name of a JSON type, or a pair of `array` or `map`
and the type of its items. Null is left out, since an absent protobuf field stands for it.
"""

from google.protobuf.descriptor import FieldDescriptor
from pydantic import TypeAdapter

ANY = frozenset({"any"})

_SCALARS = {
    FieldDescriptor.CPPTYPE_BOOL: "boolean",
    FieldDescriptor.CPPTYPE_DOUBLE: "number",
    FieldDescriptor.CPPTYPE_INT32: "integer",
    FieldDescriptor.CPPTYPE_INT64: "integer",
    FieldDescriptor.CPPTYPE_STRING: "string",
    FieldDescriptor.CPPTYPE_UINT32: "integer",
    FieldDescriptor.CPPTYPE_UINT64: "integer",
}
# Protobuf has no list of lists, so these messages wrap the inner list.
_LIST_WRAPPERS = {"Row": "values", "Explanation": "reasons"}
_FREE_FORM = {"Value": "any", "ListValue": ("array", ANY), "Struct": ("map", ANY)}
_OBJECTS = {"object", _FREE_FORM["Struct"]}


def grpc_type(field):
    """The one alternative that a field of a message holds."""
    message = field.message_type
    if message is None:
        item = _SCALARS[field.cpp_type]
    elif message.GetOptions().map_entry:
        return "map", frozenset({grpc_type(message.fields_by_name["value"])})
    elif message.name in _LIST_WRAPPERS:
        item = grpc_type(message.fields_by_name[_LIST_WRAPPERS[message.name]])
    else:
        item = _FREE_FORM.get(message.name, "object")
    return ("array", frozenset({item})) if field.is_repeated else item


def rest_types(schema, mode):
    """The alternatives of each field of a pydantic model or a TypedDict."""
    document = TypeAdapter(schema).json_schema(by_alias=False, mode=mode)

    def alternatives(node):
        if "$ref" in node:
            return alternatives(document["$defs"][node["$ref"].rpartition("/")[2]])
        if choices := node.get("anyOf") or node.get("oneOf"):
            return frozenset().union(*map(alternatives, choices))
        kind = node.get("type", "any")
        if kind == "array":
            return frozenset({("array", alternatives(node.get("items", {})))})
        if kind == "object" and "properties" not in node:
            values = node.get("additionalProperties")
            return frozenset({("map", alternatives(values) if isinstance(values, dict) else ANY)})
        return frozenset({kind}) - {"null"}

    return {name: alternatives(node) for name, node in document["properties"].items()}


def fits(grpc, rest):
    """Whether a gRPC type is one of the alternatives of a REST type."""
    if grpc == "any" or "any" in rest:
        return True
    # An object with declared fields may be free-form on the other side.
    if grpc in _OBJECTS and rest & _OBJECTS:
        return True
    if isinstance(grpc, str):
        return grpc in rest
    container, (item,) = grpc
    return any(other[0] == container and fits(item, other[1]) for other in rest)


def mismatches(message, schema):
    """Both types of each field that the two have in common but type differently."""
    fields = message.DESCRIPTOR.fields_by_name
    mode = "validation" if message.DESCRIPTOR.name.endswith("Request") else "serialization"
    return {
        name: (grpc_type(fields[name]), rest)
        for name, rest in rest_types(schema, mode).items()
        if name in fields and not fits(grpc_type(fields[name]), rest)
    }
