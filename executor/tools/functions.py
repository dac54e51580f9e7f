"""The `@tool` decorator, and how a host's function is packed for the child."""

import contextlib
import copyreg
import functools
import inspect
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, replace
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeVar, cast, get_args, get_type_hints, overload

from fumehood.executor.common.concurrency import PerProcess
from fumehood.executor.errors import ConfigurationError, require
from fumehood.executor.tools.tool import Filesystem, PickledFunction, Returns, Risk, Tool
from fumehood.profiles.interpreter import library_folders
from fumehood.profiles.profile import within_any

_Function = TypeVar("_Function", bound=Callable[..., Any])
# The attribute that holds a tool's declaration. It is plain data, so it survives pickling by value.
_DECLARATION = "_fumehood_tool"
# The declarations of the original functions that were given to `tool`, which stay unchanged.
_originals: weakref.WeakKeyDictionary[object, dict[str, Any]] = weakref.WeakKeyDictionary()
# cloudpickle keeps one list of by-value modules for the whole process.
_pickling = PerProcess(threading.Lock)
# A dataclass pickled by value would get a copy of this sentinel, and take it for a real default.
copyreg.pickle(type(MISSING), lambda value: "MISSING" if value is MISSING else value.__reduce__())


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
    returns: Returns = "trusted",
    sends: Sequence[str] | bool = False,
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
    returns: Returns = "trusted",
    sends: Sequence[str] | bool = False,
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
        returns: `untrusted` if its output may hold a stranger's words.
        sends: If it acts outside, the names of the arguments that say where, or True if none does.
    """
    for key, value, choices in (
        ("filesystem", filesystem, get_args(Filesystem)),
        ("risk_level", risk_level, get_args(Risk)),
        ("returns", returns, get_args(Returns)),
    ):
        if value not in choices:
            raise ConfigurationError(f"@tool: {key} must be one of {', '.join(choices)}")
    if isinstance(paths, str):
        raise ConfigurationError(f"@tool: paths is a list of argument names: paths=[{paths!r}]")
    require("@tool: paths", paths, Iterable, "a list of argument names")
    if not isinstance(network, list | tuple) or not all(isinstance(h, str) for h in network):
        raise ConfigurationError("@tool: network is a list of hosts: network=['api.example.com']")
    is_list = isinstance(sends, list | tuple) and all(isinstance(each, str) for each in sends)
    if not (is_list or isinstance(sends, bool)):
        raise ConfigurationError("@tool: sends is True, or a list of argument names: sends=['to']")
    for key, text in (("name", name), ("description", description)):
        require(f"@tool: {key}", text, str | None, "a string")

    def declare(target: _Function) -> _Function:
        written = target if isinstance(target, FunctionType) else inspect.unwrap(target)
        require("@tool: a tool", written, FunctionType | MethodType, "a function or a method")
        wrapper = _wrapping(target)
        declaration = {
            "name": name or target.__name__,
            "description": description or inspect.getdoc(target) or "",
            "filesystem": filesystem,
            "paths": tuple(paths),
            "risk_level": risk_level,
            "network": tuple(network),
            "returns": returns,
            "sends": sends if isinstance(sends, bool) else tuple(sends),
        }
        setattr(wrapper, _DECLARATION, declaration)
        _originals[target] = declaration
        return cast(_Function, wrapper)

    return declare if function is None else declare(function)


def _wrapping(target: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **named: Any) -> Any:
        return target(*arguments, **named)

    async def call_and_await(*arguments: Any, **named: Any) -> Any:
        return await target(*arguments, **named)

    wrapper: Any = call_and_await if inspect.iscoroutinefunction(target) else call
    functools.update_wrapper(wrapper, target)
    # A copy pickled by value lacks the globals that only its quoted hints name. A hint that cannot
    # be read yet is read, or reported, when the supervisor is made.
    with contextlib.suppress(Exception):
        wrapper.__annotations__ = get_type_hints(target, include_extras=True)
    return cast(Callable[..., Any], wrapper)


def function_tool(function: Callable[..., Any], secrets: Mapping[str, str]) -> Tool:
    """The tool for a declared function, with the function's globals as they are now."""
    declaration = None
    if isinstance(function, FunctionType):
        declaration = getattr(function, _DECLARATION, None) or _originals.get(function)
    if declaration is None:
        shown = getattr(function, "__name__", repr(function))
        raise ConfigurationError(f"tools: {shown} is not a tool; decorate it with @tool")
    declared = Tool(parameters={}, **declaration)
    parameters = _schema(function, declared.name)
    description = _move_argument_notes(declared.description, function.__doc__, parameters)
    packed = _pack(function, declared.name)
    for name, secret in secrets.items():
        if secret.encode(errors="surrogatepass") in packed.pickled:
            raise ConfigurationError(
                f"tool {declared.name}: it would carry the secret {name} into the sandbox, in a "
                "global, a default or a module that it names; inject it through the network proxy "
                "with [[credentials]] instead"
            )
    return replace(declared, description=description, parameters=parameters, implementation=packed)


def _move_argument_notes(description: str, docstring: str | None, schema: dict[str, Any]) -> str:
    """Moves a docstring's notes on arguments into the schema. Returns the remaining description.

    It reads the Google, NumPy and reST styles. A note in a type hint wins over the docstring's.
    """
    if not docstring or "\n" not in docstring:
        return description
    import docstring_parser

    parsed = docstring_parser.parse(docstring)
    properties = schema.get("properties", {})
    moved = [each for each in parsed.params if each.arg_name in properties and each.description]
    for each in moved:
        note = " ".join(str(each.description).split())
        properties[each.arg_name] = {"description": note, **properties[each.arg_name]}
    if moved and description == inspect.cleandoc(docstring):
        parsed.meta = [each for each in parsed.meta if each not in moved]
        return docstring_parser.compose(parsed).strip()
    return description


def _schema(function: Any, name: str) -> dict[str, Any]:
    import pydantic
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def tuple_schema(self, schema: Any) -> dict[str, Any]:
            return _with_items(super().tuple_schema(schema))

    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ConfigurationError(f"tool {name}: {parameter} cannot be given by name")
        if parameter.annotation is parameter.empty:
            raise ConfigurationError(f"tool {name}: give {parameter.name} a type hint")
    try:
        schema = pydantic.TypeAdapter(function).json_schema(schema_generator=Generator)
    except (pydantic.PydanticUserError, NameError) as error:
        cause = str(error).splitlines()[0].partition(". ")[0]
        raise ConfigurationError(f"tool {name}: a type hint has no JSON form: {cause}") from None
    for definition in schema.get("$defs", {}).values():
        _with_items(definition)
        if "properties" in definition:  # Otherwise pydantic would silently drop a misspelt key.
            definition.setdefault("additionalProperties", False)
    return schema


def _with_items(schema: dict[str, Any]) -> dict[str, Any]:
    """OpenAI refuses an array without `items`. A tuple's `maxItems` still bounds its length."""
    if schema.get("type") == "array":
        places = schema.get("prefixItems", [{}])
        kinds = [each for number, each in enumerate(places) if each not in places[:number]]
        schema.setdefault("items", {"anyOf": kinds} if len(kinds) > 1 else dict(kinds[0]))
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


def _pack(function: Callable[..., Any], name: str) -> PickledFunction:
    """Pickle by value whatever the child cannot import: it never sees the script's folder."""
    import cloudpickle

    from fumehood.executor.child.functions import argument_schema
    from fumehood.executor.child.pickling import dumps
    from fumehood.executor.tools.imports import imported_by_function

    local = local_modules()
    if cloudpickle in local:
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
            pickled = dumps((function, argument_schema(function)))
        except Exception as error:
            raise ConfigurationError(
                f"tool {name}: it names a global that cannot be sent to the sandbox ({error}); "
                "create that object inside the function"
            ) from None
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
    innermost = inspect.unwrap(function)
    written: Any = innermost if hasattr(innermost, "__code__") else function
    file = os.path.abspath(written.__code__.co_filename)
    return PickledFunction(pickled, file, imported_by_function(written))
