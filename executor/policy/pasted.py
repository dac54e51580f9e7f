"""Converts a provider's or an MCP server's list of tools to a policy. Pure.

A key is dropped only if it says nothing about a call's arguments or rights.
"""

from collections.abc import Iterator
from typing import Any

from fumehood.executor.formats.known import FORMATS

_SCHEMA_KEYS = (
    *("inputSchema", "input_schema", "parametersJsonSchema", "parameters_json_schema"),
    "parameters",
)
# An MCP server's annotations are its own claims, so they set no permission.
_IGNORED = {
    *("title", "annotations", "icons", "_meta", "execution", "outputSchema", "output_schema"),
    *("strict", "cache_control", "defer_loading", "input_examples", "eager_input_streaming"),
    *("allowed_callers", "response", "responseJsonSchema", "behavior"),
}
_ENVELOPE_KEYS = {"nextCursor", "_meta", "resultType", "ttlMs", "cacheScope"}
_TYPES = {
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "none": "null",
}
_TYPES |= {name: name for name in _TYPES.values()}
_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_PARTS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")


def as_policy(data: Any) -> Any:
    """Other data is returned unchanged, for the policy's own checks to judge."""
    if isinstance(data, dict) and "jsonrpc" in data:
        data = data.get("result", data)
    data = {"tools": data} if isinstance(data, list) and data else data
    if not isinstance(data, dict) or not isinstance(data.get("tools"), list):
        return data
    kept = {key: value for key, value in data.items() if key not in _ENVELOPE_KEYS}
    return {**kept, "tools": [entry for each in data["tools"] for entry in _entries(each)]}


def _entries(tool: Any) -> Iterator[Any]:
    if not isinstance(tool, dict):
        yield tool
    elif len(tool) == 1 and tool.keys() <= {"functionDeclarations", "function_declarations"}:
        [listed] = tool.values()
        yield from map(_entry, listed) if isinstance(listed, list) else [tool]
    elif tool.keys() == {"type", "function"} and tool["type"] == "function":
        yield _entry(tool["function"])
    else:
        trained = (names for f in FORMATS.values() for own, names in f.trained if own == tool)
        yield from [{"name": name} for name in next(trained, ())] or [_entry(tool)]


def _entry(tool: Any) -> Any:
    if not isinstance(tool, dict):
        return tool
    entry = {key: value for key, value in tool.items() if key not in _IGNORED}
    kind = entry.pop("type", None)
    if kind not in (None, "function", "custom"):
        raise ValueError(f"tools: {kind!r} is a provider's own tool, and not a function; remove it")
    keys = [key for key in _SCHEMA_KEYS if entry.get(key) is not None]
    if len(keys) > 1:
        raise ValueError(f"tools: {entry.get('name')!r} has both {keys[0]} and {keys[1]}")
    schemas = {"parameters": _schema(entry[keys[0]])} if keys else {}
    return {key: value for key, value in entry.items() if key not in _SCHEMA_KEYS} | schemas


def _schema(schema: Any) -> Any:
    """Python's and Gemini's names for the types become JSON Schema's."""
    if isinstance(schema, list):
        return [*map(_schema, schema)]
    if not isinstance(schema, dict):
        return schema
    schema = {key: _schema(value) if key in _PARTS else value for key, value in schema.items()}
    for key in _MAPS:
        if isinstance(schema.get(key), dict):
            schema[key] = {name: _schema(each) for name, each in schema[key].items()}
    kind = schema.get("type")
    if isinstance(kind, str):
        if kind.lower() == "any":
            del schema["type"]
        elif kind.isupper() and schema.get("nullable") is True:
            schema["type"] = [_TYPES.get(kind.lower(), kind), "null"]
        else:
            schema["type"] = _TYPES.get(kind.lower(), kind)
    return schema
