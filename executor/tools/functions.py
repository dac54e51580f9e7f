"""The `@tool` decorator, and how a host's function is packed for the child."""

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeVar, cast, get_args, overload

from fumehood.executor.concurrency import PerProcess
from fumehood.executor.errors import ConfigurationError, require
from fumehood.executor.tools.docstrings import with_argument_notes
from fumehood.executor.tools.tool import Filesystem, PickledFunction, Risk, Tool
from fumehood.profiles.interpreter import library_folders
from fumehood.profiles.profile import within_any

_Function = TypeVar("_Function", bound=Callable[..., Any])
# Kept apart from the functions, whose attributes would travel to the child with them.
_declared: weakref.WeakKeyDictionary[Callable[..., Any], Tool] = weakref.WeakKeyDictionary()
_wrappers: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()
# cloudpickle keeps one list of by-value modules for the whole process.
_pickling = PerProcess(threading.Lock)


@overload
def tool(function: _Function, /) -> _Function: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    filesystem: Filesystem = "none",
    paths: Sequence[str] = (),
    risk_level: Risk = "medium",
    network: Sequence[str] = (),
) -> Callable[[_Function], _Function]: ...
def tool(
    function: _Function | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    filesystem: Filesystem = "none",
    paths: Sequence[str] = (),
    risk_level: Risk = "medium",
    network: Sequence[str] = (),
) -> _Function | Callable[[_Function], _Function]:
    """Declare a function or a bound method as a tool. What is returned can be called like it.

    Its schema comes from its type hints. The original function is left alone.

    Args:
        name: What the model calls it. By default it is the function's name.
        description: What the model is told. By default it is the docstring.
        filesystem: What it may do in the workspace: `none`, `read`, `append` or `write`.
        paths: The names of the arguments that are workspace paths. These are checked first.
        risk_level: `low`, `medium`, `high` (always asks) or `forbidden` (never runs).
        network: The hosts that it may reach.
    """
    for key, value, choices in (
        ("filesystem", filesystem, get_args(Filesystem)),
        ("risk_level", risk_level, get_args(Risk)),
    ):
        if value not in choices:
            raise ConfigurationError(f"@tool: {key} must be one of {', '.join(choices)}")
    if isinstance(paths, str):
        raise ConfigurationError(f"@tool: paths is a list of argument names: paths=[{paths!r}]")
    require("@tool: paths", paths, Iterable, "a list of argument names")
    if not isinstance(network, list | tuple) or not all(isinstance(h, str) for h in network):
        raise ConfigurationError("@tool: network is a list of hosts: network=['api.example.com']")
    for key, text in (("name", name), ("description", description)):
        require(f"@tool: {key}", text, str | None, "a string")

    def declare(target: _Function) -> _Function:
        import inspect

        require("@tool: a tool", target, FunctionType | MethodType, "a function or a method")
        _wrappers.add(wrapper := _wrapping(target))
        _declared[wrapper] = Tool(
            name=name or target.__name__,
            description=description or inspect.getdoc(target) or "",
            parameters={},
            filesystem=filesystem,
            paths=tuple(paths),
            risk_level=risk_level,
            network=tuple(network),
        )
        if target not in _wrappers:  # For a host that passes on the function that it gave us.
            _declared[target] = _declared[wrapper]
        return cast(_Function, wrapper)

    return declare if function is None else declare(function)


def _wrapping(target: Callable[..., Any]) -> Callable[..., Any]:
    import inspect

    def call(*arguments: Any, **named: Any) -> Any:
        return target(*arguments, **named)

    async def call_and_await(*arguments: Any, **named: Any) -> Any:
        return await target(*arguments, **named)

    return functools.wraps(target)(call_and_await if inspect.iscoroutinefunction(target) else call)


def function_tool(function: Callable[..., Any], secrets: Mapping[str, str]) -> Tool:
    """The tool for a declared function, with the function's globals as they are now."""
    if not isinstance(function, FunctionType) or function not in _declared:
        shown = getattr(function, "__name__", repr(function))
        raise ConfigurationError(f"tools: {shown} is not a tool; decorate it with @tool")
    declared = _declared[function]
    description, parameters = with_argument_notes(
        declared.description, function.__doc__, _schema(function, declared.name)
    )
    packed = _pack(function, declared.name)
    for name, secret in secrets.items():
        if secret.encode(errors="surrogatepass") in packed.pickled:
            raise ConfigurationError(
                f"tool {declared.name}: it would carry the secret {name} into the sandbox, in a "
                "global, a default or a module that it names; lend it with [[credentials]] instead"
            )
    return replace(declared, description=description, parameters=parameters, implementation=packed)


def _schema(function: Any, name: str) -> dict[str, Any]:
    import inspect

    import pydantic

    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ConfigurationError(f"tool {name}: {parameter} cannot be given by name")
        if parameter.annotation is parameter.empty:
            raise ConfigurationError(f"tool {name}: give {parameter.name} a type hint")
    try:
        schema = pydantic.TypeAdapter(function).json_schema()
    except (pydantic.PydanticUserError, NameError) as error:
        cause = str(error).splitlines()[0].partition(". ")[0]
        raise ConfigurationError(f"tool {name}: a type hint has no JSON form: {cause}") from None
    # A model or dataclass would otherwise drop a misspelt key in silence.
    for definition in schema.get("$defs", {}).values():
        if "properties" in definition:
            definition.setdefault("additionalProperties", False)
    return schema


def local_modules() -> list[ModuleType]:
    """The loaded modules that are the host's own code rather than installed packages."""
    libraries = library_folders()
    return [
        module
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType)
        and isinstance(file := vars(module).get("__file__"), str)
        and name.partition(".")[0] != "fumehood"
        and not within_any(file, libraries)
        and not within_any(os.path.realpath(file), libraries)
    ]


def _pack(function: FunctionType, name: str) -> PickledFunction:
    """Pickle by value whatever the child cannot import: it never sees the script's folder."""
    import cloudpickle

    from fumehood.executor.child.functions import rich_parameter_types
    from fumehood.executor.tools.imports import imported_by_function

    if cloudpickle in (local := local_modules()):
        raise ConfigurationError(
            f"tool {name}: the sandbox cannot import cloudpickle from {cloudpickle.__path__[0]}; "
            "install it in this Python, and not by way of PYTHONPATH"
        )
    with _pickling():
        already = cloudpickle.list_registry_pickle_by_value()
        modules = {
            module
            for module in local
            if module.__name__ not in already and sys.modules.get(module.__name__) is module
        }
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            pickled: bytes = cloudpickle.dumps((function, rich_parameter_types(function)))
        except Exception as error:
            raise ConfigurationError(
                f"tool {name}: it names a global that cannot be sent to the sandbox ({error}); "
                "create that object inside the function"
            ) from None
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
    written: Any = function
    while written in _wrappers:
        written = getattr(written.__wrapped__, "__func__", written.__wrapped__)
    file = os.path.abspath(written.__code__.co_filename)
    return PickledFunction(pickled, file, imported_by_function(written))
