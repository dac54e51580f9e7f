"""Which packages a function will import, found without running any of it.

A fork server may load some of them once, ahead of every call. All calls then share whatever such
a package made as it loaded, and lose its threads and files. No test can tell that a package made
nothing of the kind, so only the standard library and a few known packages are loaded ahead.
"""

import ast
import dis
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from types import CodeType, FunctionType, ModuleType

from fumehood.profiles.interpreter import library_folders

_SAFE_TO_PRELOAD = frozenset(
    {"cloudpickle", "numpy", "pandas", "pydantic", "scipy", *sys.stdlib_module_names}
    - {"antigravity", "concurrent", "multiprocessing", "this"}
)


def preloadable(imports: Iterable[str]) -> list[str]:
    return [name for name in imports if name.partition(".")[0] in _SAFE_TO_PRELOAD]


def imported_by_function(function: FunctionType) -> tuple[str, ...]:
    named = [*map(_contents, function.__closure__ or ()), *function.__annotations__.values()]
    names = ["cloudpickle", "typing"]
    for instruction in _instructions(function.__code__):
        if instruction.opname == "IMPORT_NAME":
            names.append(instruction.argval)
        elif instruction.opname == "LOAD_GLOBAL":
            named.append(function.__globals__.get(instruction.argval))
    for value in named:
        is_module = isinstance(value, ModuleType)
        names.append(getattr(value, "__name__" if is_module else "__module__", ""))
    return _installed(names)


def imported_by_file(path: str) -> tuple[str, ...]:
    try:
        with open(path, "rb") as file:
            nodes = list(ast.walk(ast.parse(file.read())))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return ()  # The call will say what is wrong.
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    return _installed(["typing", *names])


def _contents(cell: object) -> object:
    try:
        return getattr(cell, "cell_contents", None)
    except ValueError:  # The variable has no value yet.
        return None


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _installed(names: Iterable[object]) -> tuple[str, ...]:
    folders = library_folders()
    found = set()
    for name in {name for name in names if isinstance(name, str) and name}:
        package = name.partition(".")[0]
        if package in sys.stdlib_module_names or PathFinder.find_spec(package, folders):
            found.add(name)
    return tuple(sorted(found))
