"""Rewrites a tool's definition for one provider, which fails the whole request on a bad one.

This changes only what a model is shown. Calls are checked against the tool's own schema.
"""

import copy
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from fumehood.executor.formats.format import Format
from fumehood.executor.formats.proposal import Node

_BRANCHES = ("allOf", "anyOf", "oneOf")
# OpenAI refuses these at a schema's root, and Anthropic the first three.
_NOT_AT_THE_ROOT = (*_BRANCHES, "not", "enum", "const")
# The keywords that hold a schema or a list of them, and those that hold schemas by name.
_NESTING = (
    *(*_BRANCHES, "not", "if", "then", "else", "items", "prefixItems", "contains"),
    *("additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties"),
)
_NAMING = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


def alias(name: str) -> str:
    """A name that every provider accepts. A checksum keeps the aliases of similar names apart."""
    start = re.sub(r"^(?![A-Za-z_])", "_", re.sub("[^A-Za-z0-9_-]", "_", name))
    return f"{start[:55]}_{zlib.crc32(name.encode(errors='replace')):08x}"


def originals(names: Iterable[str]) -> dict[str, str]:
    """The names, by their aliases."""
    return {alias(name): name for name in names}


def definition(name: str, description: str, schema: Node, format: Format) -> Node:
    # The copy keeps a caller's edits away from the checks. Providers require the type.
    schema = {"type": "object", **copy.deepcopy(schema)}
    if format.limits_schemas:
        schema = _flat(_modern(schema), _allowed(format.parameter_name))
    name = _allowed(format.tool_name)(name)
    return {"name": name, "description": description, "parameters": schema}


def parameters_of(schema: Node) -> dict[str, Any]:
    """Each parameter's schema, also where only a branch of the root declares it."""
    choices: dict[str, list[Any]] = {}
    for branch in _branches(schema, schema, _BRANCHES, set()):
        for name, each in branch.get("properties", {}).items():
            if each not in choices.setdefault(name, []):
                choices[name].append(each)
    merged = {
        name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in choices.items()
    }
    return {**merged, **schema.get("properties", {})}


def _allowed(pattern: str) -> Callable[[str], str]:
    return lambda name: name if re.fullmatch(pattern, name) else alias(name)


def _flat(schema: Node, offered: Callable[[str], str]) -> Node:
    """The schema as one object. Rules that are refused at the root move to the description."""
    flat = {key: each for key, each in schema.items() if key not in (*_NOT_AT_THE_ROOT, "$ref")}
    flat |= {"type": "object", "properties": {}}
    for name, each in parameters_of(schema).items():
        is_titled = offered(name) != name and isinstance(each, dict)
        flat["properties"][offered(name)] = {**each, "title": name} if is_titled else each
    certain = _branches(schema, schema, ("allOf",), set())
    if required := [offered(name) for each in certain for name in each.get("required", ())]:
        flat["required"] = [*dict.fromkeys(required)]
    if rules := {key: schema[key] for key in _NOT_AT_THE_ROOT if key in schema}:
        told = f"The arguments must also fit this schema: {json.dumps(rules, ensure_ascii=False)}"
        flat["description"] = f"{flat.get('description', '')} {told}".lstrip()
    return flat


def _branches(schema: object, root: Node, keys: Iterable[str], seen: set[int]) -> Iterator[Node]:
    """The schema, and those that it refers to or combines under these keys."""
    if isinstance(schema, dict) and id(schema) not in seen:
        seen.add(id(schema))
        yield schema
        inner = [each for key in keys for each in schema.get(key, ())]
        for each in (_target(schema.get("$ref", ""), root), *inner):
            yield from _branches(each, root, keys, seen)


def _target(reference: str, root: Node) -> object:
    """What a JSON Pointer names. None for any other reference."""
    start, *steps = unquote(reference).split("/")
    target: Any = root if start == "#" else None
    for step in steps:
        if isinstance(target, list):
            target = {str(index): each for index, each in enumerate(target)}
        key = step.replace("~1", "/").replace("~0", "~")
        target = target.get(key) if isinstance(target, dict) else None
    return target


def _modern(root: Node) -> Node:
    """The schema in draft 2020-12, for Anthropic, and with `items` in each array, for OpenAI."""
    moved: dict[str, Any] = {}

    def converted(schema: Any) -> Any:
        if isinstance(schema, list):
            return [converted(each) for each in schema]
        if not isinstance(schema, dict):
            return schema
        schema = _with_modern_keywords(schema)
        for key in filter(schema.get, _NESTING):
            schema[key] = converted(schema[key])
        for key in _NAMING:
            if isinstance(schema.get(key), dict):
                schema[key] = {name: converted(each) for name, each in schema[key].items()}
        # Only a definition is sure to stay in its place, so any other target becomes one.
        reference = schema.get("$ref", "")
        is_definition = re.fullmatch(r"#/(\$defs|definitions)/[^/]+", reference)
        target = _target(reference, root)
        if not is_definition and target is not None:
            name = alias(reference)
            schema["$ref"] = f"#/$defs/{name}"
            if name not in moved:
                moved[name] = {}  # The target may refer to itself.
                moved[name] = converted(target)
        return schema

    schema: Node = converted(root)
    return {**schema, "$defs": {**schema.get("$defs", {}), **moved}} if moved else schema


def _with_modern_keywords(schema: Node) -> Node:
    schema = {key: each for key, each in schema.items() if key != "$schema"}
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.pop("additionalItems", {})
    if schema.get("items") is False:
        length = len(schema.get("prefixItems", ()))
        schema["maxItems"] = min(length, schema.get("maxItems", length))
    is_array = "array" in schema.get("type", ()) or "items" in schema
    if is_array and not isinstance(schema.get("items"), dict):
        schema["items"] = {}
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    return schema
