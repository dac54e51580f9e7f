"""Loads and calls a host's Python function. Runs in the sandbox."""

import binascii
import functools
import json
import os
import pickle
import sys
import types
from collections.abc import Callable, Coroutine
from typing import Any


def call(request: dict[str, Any]) -> object:
    sys.path += [folder for folder in request["import_path"] if folder not in sys.path]
    if legacy := sys.modules.get("numpy.random"):
        legacy.seed()  # A preloaded NumPy would otherwise have the same seed in every call.
    if "pickled" in request:
        function, (schema, plain) = pickle.loads(binascii.a2b_base64(request["pickled"]))
        if any(name.startswith(("concurrent", "multiprocessing")) for name in request["imports"]):
            _send_functions_by_value()
    else:
        function = _import(request["file"], request["name"])
        schema, plain = argument_schema(function)
    arguments = request["arguments"]
    if schema is not None:
        from pydantic_core import SchemaValidator

        built = SchemaValidator(schema).validate_json(json.dumps(arguments))
        arguments = built | {name: arguments[name] for name in plain if name in arguments}
    value = function(**arguments)
    if isinstance(value, Coroutine):
        import asyncio

        return asyncio.run(value)
    return value


def argument_schema(function: Callable[..., object]) -> tuple[Any, list[str]]:
    """pydantic's core schema that builds the arguments, and the names that JSON alone fills.

    The schema is None if no parameter needs one, as a Path, a model or a Field's default does.
    """
    import inspect
    import typing

    annotated = function.func if isinstance(function, functools.partial) else function
    hints = typing.get_type_hints(annotated, include_extras=True)
    parameters = inspect.signature(function).parameters
    plain = [
        name
        for name, parameter in parameters.items()
        if hints.get(name, Any) in (str, int, float, bool, list, dict, Any)
        and type(parameter.default).__module__ != "pydantic.fields"
    ]
    if len(plain) == len(parameters):
        return None, plain
    import pydantic

    @functools.wraps(function)
    def collect(**arguments: object) -> dict[str, object]:
        return arguments

    collect.__annotations__ = hints
    config = pydantic.ConfigDict(arbitrary_types_allowed=True)
    adapter = pydantic.TypeAdapter(typing.cast(Any, collect), config=config)
    return adapter.core_schema, plain


def _send_functions_by_value() -> None:
    """Lets a process pool use the host's functions, which its workers cannot import."""
    from multiprocessing.reduction import ForkingPickler

    from fumehood.executor.child.pickling import dumps

    def reduce(_: object, value: object) -> object:
        if isinstance(value, types.FunctionType | type) or hasattr(type(value), "cache_info"):
            module = sys.modules.get(value.__module__)
            if value.__module__ == "__main__" or module is None:
                return pickle.loads, (dumps(value),)
        return NotImplemented

    ForkingPickler.reducer_override = reduce  # type: ignore[method-assign,assignment]


def _import(file: str, name: str) -> Callable[..., object]:
    # The source is compiled here, because a child could have written the cached .pyc beside it.
    module = types.ModuleType(f"tool_{os.path.basename(file).partition('.')[0]}")
    module.__file__ = file
    sys.modules[module.__name__] = module
    with open(file, "rb") as source:
        exec(compile(source.read(), file, "exec"), module.__dict__)
    function: Callable[..., object] = getattr(module, name)
    return function
