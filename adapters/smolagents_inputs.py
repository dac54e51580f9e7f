"""A tool's JSON Schema as smolagents' `inputs`, in which each parameter must stand alone. Pure."""

import itertools
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
# This limit is for one parameter. Definitions that refer to each other could grow without bound.
_MOST_REFERENCES = 100


def inputs(parameters: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """To smolagents, `nullable` means both that an argument may be null and may be left out."""
    found = {}
    for name in parameters.get("properties", {}):
        schema = _standalone(parameters, name)
        types = _types(schema)
        branches = [each for each in schema.pop("anyOf", ()) if _types(each) != ["null"]]
        if len(branches) == 1 and isinstance(branches[0], dict):
            schema = branches[0] | schema
            branches = schema.pop("anyOf", [])
        if branches:  # Of an `anyOf` at this level, smolagents would keep only the types.
            schema["allOf"] = [*schema.get("allOf", ()), {"anyOf": branches}]
        schema.pop("nullable", None)
        if name not in parameters.get("required", ()):
            schema["nullable"] = True
            types = [each for each in types if each != "null"] or types
        if types == ["integer", "number"]:
            types = ["number"]
        if "array" in types:
            schema.setdefault("items", {})
        found[name] = {"description": "", **schema, "type": types[0] if len(types) == 1 else types}
    return found


def takes_null(parameters: dict[str, Any], name: str) -> bool:
    return "null" in _types(_standalone(parameters, name))


def _standalone(parameters: dict[str, Any], name: str) -> dict[str, Any]:
    schema = _inlined(parameters["properties"][name], parameters, (), itertools.count())
    return schema if isinstance(schema, dict) else {}


def _inlined(node: Any, root: Any, within: tuple[str, ...], count: Iterator[int]) -> Any:
    """A copy with no `$ref`. Where a definition holds itself, only its type is kept."""
    if isinstance(node, list):
        return [_inlined(each, root, within, count) for each in node]
    if not isinstance(node, dict):
        return node
    copy = {key: _inlined(value, root, within, count) for key, value in node.items()}
    if not isinstance(node.get("$ref"), str):
        return copy
    reference = copy.pop("$ref")
    target = _target(reference, root)
    if reference in within or next(count) >= _MOST_REFERENCES:
        return {"type": target["type"], **copy} if "type" in target else copy
    return _inlined(target, root, (*within, reference), count) | copy


def _target(reference: str, root: Any) -> dict[str, Any]:
    start, *steps = unquote(reference).split("/")
    node = root if start == "#" else None
    for step in steps:
        key = step.replace("~1", "/").replace("~0", "~")
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def _types(schema: object) -> list[str]:
    """The types that the schema may accept. smolagents would offer its own `any` as `string`."""
    if not isinstance(schema, dict):
        return [*_TYPES]
    named = schema.get("type", _TYPES)
    types = {named} if isinstance(named, str) else {*named}
    if "number" in types:
        types.add("integer")
    for key in schema.keys() & {"anyOf", "oneOf"}:
        types &= {each for branch in schema[key] for each in _types(branch)}
    for branch in schema.get("allOf", ()):
        types &= {*_types(branch)}
    if None not in schema.get("enum", [schema.get("const")]):
        types.discard("null")
    return [each for each in _TYPES if each in types] or [*_TYPES]
