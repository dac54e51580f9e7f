"""Reads those parts of a proposal whose meaning depends on the tools that were offered. Pure."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from fumehood.executor.formats.proposal import Proposal, with_own_names
from fumehood.executor.formats.schemas import originals, parameters_of
from fumehood.executor.formats.strict_json import JsonError, parse_json
from fumehood.executor.tools.registry import Registry

# Chat templates are written in Jinja, which prints these as Python does.
_PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_TYPES = {str: "string", type(None): "null"}


def bound(call: Proposal, registry: Registry, folder_at: Callable[[str], str | None]) -> Proposal:
    if call.problem:
        return call
    tool = registry.tools.get(call.tool)
    own = None if tool else originals(registry.tools).get(call.tool)
    if own:
        tool = registry.tools[own]
        call = replace(call, tool=own)._with_terms(name=call.tool)
    if tool is None:
        from fumehood.executor.formats.known import FORMATS

        return FORMATS[call.format].as_builtin(call, folder_at) if call.format in FORMATS else call
    properties = tool.parameters.get("properties", {})
    if not call.arguments.keys() <= properties.keys():
        call = with_own_names(call, originals(parameters_of(tool.parameters)))
    if not call._untyped:
        return call
    arguments = dict(call.arguments)
    for name, value in call.arguments.items():
        if name in call._untyped and isinstance(value, str):
            arguments[name] = _typed(value, {*_types(properties.get(name), tool.parameters, set())})
    return replace(call, arguments=arguments, _untyped=frozenset())


def _typed(text: str, types: set[str]) -> Any:
    """Parses the text as one of the types. Text that fails stays, for the schema to refuse."""
    spelled = _PYTHON_CONSTANTS.get(text.strip(), text)
    if types and ("string" not in types or ("null" in types and spelled == "null")):
        with contextlib.suppress(JsonError):
            return parse_json(spelled)
    return text


def _types(schema: object, root: Mapping[str, Any], seen: set[int]) -> Iterator[str]:
    if not isinstance(schema, dict) or id(schema) in seen:
        return
    seen.add(id(schema))
    named = schema.get("type", [])
    yield from [named] if isinstance(named, str) else named
    for value in (*schema.get("enum", ()), *([schema["const"]] if "const" in schema else ())):
        yield _TYPES.get(type(value), "other")
    for key in ("anyOf", "oneOf", "allOf"):
        for branch in schema.get(key, ()):
            yield from _types(branch, root, seen)
    reference = schema.get("$ref", "")
    target: Any = root if reference.startswith("#") else None
    for step in reference.split("/")[1:]:
        target = target.get(step) if isinstance(target, dict) else None
    yield from _types(target, root, seen)
