"""Writes docs/reference/api.md from the docstrings. `make docs` runs it."""

import ast
import importlib
import inspect
import itertools
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docstring_parser

import fumehood.executor
from fumehood.executor.admission.grants import Grant
from fumehood.executor.host.spawning import Spawned
from fumehood.executor.tools.tool import ToolInfo

PAGE = Path(__file__).parent.parent / "docs/reference/api.md"
WIDTH = 120
FIRST = ("Supervisor", "tool", "run_batch", "Result", "JobResult", "Policy")
ADAPTERS = ("langchain", "pydantic_ai", "openai_agents", "smolagents")
OPENING = """<!-- Made by `make docs`. Change the docstrings, and not this file. -->
# Python API

Look up a public class or function here. [The library guide](../guides/library.md) shows how they
work together.

```python
from fumehood import Supervisor

with Supervisor("ws", policy="notes", audit="log.db") as hood:
    assert hood.call("calc", {"expression": "2+3*4"}).value == 14
```

Import each name from `fumehood`. `fumehood.executor` has the same names. Every other module is
internal, except for the [adapters](#adapters), and so is every name that starts with `_`.
`fumehood.__version__` is the version."""


def sections() -> Iterator[str]:
    yield OPENING
    names = dict.fromkeys((*FIRST, *sorted(fumehood.executor.__all__)))
    items = {name: getattr(fumehood.executor, name) for name in names}
    for name, item in items.items():
        if entry_lines := members(item):
            between = ["It has these properties and methods:"] if name == "Supervisor" else []
            yield from (f"## {name}", entry(name, item), *between, "\n".join(entry_lines))
    yield "## Functions and errors"
    yield "\n".join(entry(name, item, "- ") for name, item in items.items() if not members(item))
    for item in (Grant, Spawned, ToolInfo):
        yield from (f"## {item.__name__}", described("", item.__doc__), "\n".join(members(item)))
    yield "## Adapters"
    yield "Each is in `fumehood.adapters`. The [guide](../guides/frameworks.md) shows their use."
    modules = {name: importlib.import_module(f"fumehood.adapters.{name}") for name in ADAPTERS}
    yield "\n".join(
        described(f"`{name}.{each}`: ", getattr(module, each).__doc__, "- ")
        for name, module in modules.items()
        for each in module.__all__
    )


def source_of(item: Any) -> tuple[Any, list[str]]:
    """Items are documented from their text, since Python versions print types differently."""
    lines = inspect.getsource(item).splitlines()
    (node,) = ast.parse("\n".join(lines)).body
    return node, lines


def entry(name: str, item: Any, bullet: str = "") -> str:
    node = source_of(item)[0]
    function = methods(node).get("__init__") if isinstance(node, ast.ClassDef) else node
    if function:
        return described(f"`{signature(name, function)}`: ", item.__doc__, bullet)
    return described(f"`{name}`: " if bullet else "", item.__doc__, bullet)


def methods(node: ast.ClassDef) -> dict[str, Any]:
    return {e.name: e for e in node.body if isinstance(e, ast.FunctionDef | ast.AsyncFunctionDef)}


def members(item: Any) -> list[str]:
    """A class's public fields and methods, as the items of a list."""
    node, lines = source_of(item)
    if not isinstance(node, ast.ClassDef):
        return []
    # The page on results describes the fields of Result.
    found = [] if node.name == "Result" else [*fields(node, lines)]
    for name, method in methods(node).items():
        if not name.startswith("_"):
            shown = name if isinstance(vars(item)[name], property) else signature(name, method)
            found.append(described(f"`{shown}`: ", ast.get_docstring(method), "- "))
    return found


def fields(node: ast.ClassDef, lines: list[str]) -> Iterator[str]:
    for field in node.body:
        if isinstance(field, ast.AnnAssign) and not field.target.id.startswith("_"):
            above = map(str.strip, reversed(lines[: field.lineno - 1]))
            comment = reversed([*itertools.takewhile(lambda line: line.startswith("#"), above)])
            annotation = ast.get_source_segment("\n".join(lines), field.annotation)
            meaning = "".join(line.removeprefix("#") for line in comment)
            yield wrapped(
                f"`{field.target.id}: {annotation}`{':' if meaning else ''}{meaning}", "- "
            )


def signature(name: str, function: Any) -> str:
    for each in ast.walk(function.args):
        if isinstance(each, ast.arg):
            each.annotation = None  # Most are private aliases, which would tell a reader nothing.
    words = [w for w in ast.unparse(function.args).split(", ") if w not in ("self", "cls")]
    returned = ast.unparse(function.returns)
    arrow = "" if returned == "None" or "_" in returned else f" -> {returned}"
    start = "await " if isinstance(function, ast.AsyncFunctionDef) else ""
    return f"{start}{name}({', '.join(words)}){arrow}"


def described(start: str, docstring: str | None, bullet: str = "") -> str:
    """The description after `start`, and then a list of the arguments."""
    if not docstring:
        raise ValueError("a public name has no docstring")
    parsed = docstring_parser.parse(docstring, docstring_parser.Style.GOOGLE)
    text = f"{start}{parsed.short_description} {parsed.long_description or ''}"
    inner = " " * len(bullet) + "- "
    arguments = (wrapped(f"`{each.arg_name}`: {each.description}", inner) for each in parsed.params)
    return "\n".join([wrapped(text, bullet), *arguments])


def wrapped(text: str, bullet: str) -> str:
    indents = {"initial_indent": bullet, "subsequent_indent": " " * len(bullet)}
    return textwrap.fill(" ".join(text.split()), WIDTH, break_on_hyphens=False, **indents)


def page() -> str:
    return "\n\n".join(sections()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
