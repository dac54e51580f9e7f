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
    for name in dict.fromkeys((*FIRST, *sorted(fumehood.executor.__all__))):
        yield from section(f"## {name}", getattr(fumehood.executor, name))
    yield "## Objects that methods return"
    for item in (Grant, Spawned, ToolInfo):
        yield from section(f"### {item.__name__}", item, show_constructor=False)
    yield "## Adapters"
    yield "Each is in `fumehood.adapters`. The [guide](../guides/frameworks.md) shows their use."
    for name in ADAPTERS:
        module = importlib.import_module(f"fumehood.adapters.{name}")
        for each in module.__all__:
            yield f"### {name}.{each}"
            yield from description(getattr(module, each).__doc__)


def section(title: str, item: Any, *, show_constructor: bool = True) -> Iterator[str]:
    """Documents an item from its source text, since Python versions print types differently."""
    lines = inspect.getsource(item).splitlines()
    (node,) = ast.parse("\n".join(lines)).body
    yield title
    if not isinstance(node, ast.ClassDef):
        yield signature(node.name, node)
        yield from description(item.__doc__)
        return
    methods = {
        e.name: e for e in node.body if isinstance(e, ast.FunctionDef | ast.AsyncFunctionDef)
    }
    if show_constructor and "__init__" in methods:
        yield signature(node.name, methods["__init__"])
    yield from description(item.__doc__)
    if fields := [*field_lines(node, lines)]:
        yield "```py\n{}\n```".format("\n".join(fields))
    for name, method in methods.items():
        if not name.startswith("_"):
            yield f"#{title.split()[0]} {node.name}.{name}"
            if not isinstance(vars(item)[name], property):
                yield signature(name, method)
            yield from description(ast.get_docstring(method))


def field_lines(node: ast.ClassDef, lines: list[str]) -> Iterator[str]:
    for field in node.body:
        if isinstance(field, ast.AnnAssign) and not field.target.id.startswith("_"):
            above = map(str.strip, reversed(lines[: field.lineno - 1]))
            yield from reversed([*itertools.takewhile(lambda line: line.startswith("#"), above)])
            annotation = ast.get_source_segment("\n".join(lines), field.annotation)
            yield f"{field.target.id}: {annotation}"


def signature(name: str, function: Any) -> str:
    for each in ast.walk(function.args):
        if isinstance(each, ast.arg):
            each.annotation = None  # Most are private aliases, which would tell a reader nothing.
    words = [w for w in ast.unparse(function.args).split(", ") if w not in ("self", "cls")]
    returned = ast.unparse(function.returns)
    arrow = "" if returned == "None" or "_" in returned else f" -> {returned}"
    start = "await " if isinstance(function, ast.AsyncFunctionDef) else ""
    text = textwrap.fill(f"{start}{name}({', '.join(words)}){arrow}", 90, subsequent_indent="    ")
    return f"```py\n{text}\n```"


def description(docstring: str | None) -> Iterator[str]:
    if not docstring:
        raise ValueError("a public name has no docstring")
    parsed = docstring_parser.parse(docstring, docstring_parser.Style.GOOGLE)
    yield from filter(None, (parsed.short_description, parsed.long_description))
    rows = [f"| `{p.arg_name}` | {' '.join(p.description.split())} |" for p in parsed.params]
    if rows:
        yield "\n".join(("| Argument | Meaning |", "|---|---|", *rows))


def page() -> str:
    return "\n\n".join(sections()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
