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
        legacy.seed()  # It may have been imported ahead of time, with one seed for every call.
    if "pickled" in request:
        function, rich_types = pickle.loads(binascii.a2b_base64(request["pickled"]))
        if any(name.startswith(("concurrent", "multiprocessing")) for name in request["imports"]):
            _send_functions_by_value()
    else:
        function = _import(request["file"], request["name"])
        rich_types = rich_parameter_types(function)
    arguments = request["arguments"]
    for name in rich_types.keys() & arguments.keys():
        import pydantic

        adapter = pydantic.TypeAdapter(rich_types[name])
        arguments[name] = adapter.validate_json(json.dumps(arguments[name]))
    value = function(**arguments)
    if isinstance(value, Coroutine):
        import asyncio

        return asyncio.run(value)
    return value


@functools.cache
def sample_request() -> bytes:
    """For a function of our own, which does nothing."""
    import cloudpickle

    pickled = binascii.b2a_base64(cloudpickle.dumps((lambda value: value, {}))).decode()
    request = {"pickled": pickled, "arguments": {"value": 1}, "import_path": [], "imports": []}
    return json.dumps(request).encode()


def rich_parameter_types(function: Callable[..., object]) -> dict[str, Any]:
    """The parameters whose JSON must be built into something else: a Path, an Enum, a model."""
    import typing

    hints = typing.get_type_hints(function)
    plain = (str, int, float, bool, list, dict, Any)
    return {name: hint for name, hint in hints.items() if name != "return" and hint not in plain}


def _send_functions_by_value() -> None:
    """For a process pool. The host's functions came by value, so no worker can import them."""
    from multiprocessing.reduction import ForkingPickler

    import cloudpickle

    def reduce(_: object, value: object) -> object:
        if isinstance(value, types.FunctionType | type):
            module = sys.modules.get(value.__module__)
            if value.__module__ == "__main__" or module is None:
                return cloudpickle.loads, (cloudpickle.dumps(value),)
        return NotImplemented

    ForkingPickler.reducer_override = reduce  # type: ignore[method-assign,assignment]


def _import(file: str, name: str) -> Callable[..., object]:
    # From the source itself: a cached .pyc beside it is something that a child could have written.
    module = types.ModuleType(f"tool_{os.path.basename(file).partition('.')[0]}")
    module.__file__ = file
    sys.modules[module.__name__] = module
    with open(file, "rb") as source:
        exec(compile(source.read(), file, "exec"), module.__dict__)
    function: Callable[..., object] = getattr(module, name)
    return function
