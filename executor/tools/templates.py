"""Command templates. No shell is involved, and each word stays exactly one argument."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fumehood.executor.result import Finding
from fumehood.profiles.windows.command_line import cmd_syntax_in, is_cmd
from fumehood.workspace.paths.location import unspellable

# `{name}` is a placeholder and `{{name}}` is the literal text. Other braces are just braces.
_PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_]\w*\}|[A-Za-z_]\w*)\}", re.ASCII)
# The kernel's limit on one argument, with its terminator.
_LONGEST_ARGUMENT = (128 << 10) - 1


def placeholders(word: str) -> list[str]:
    return [name for name in _PLACEHOLDER.findall(word) if not name.startswith("{")]


def with_defaults(parameters: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    declared = parameters.get("properties", {})
    defaults = {
        name: schema["default"]
        for name, schema in declared.items()
        if isinstance(schema, dict) and "default" in schema
    }
    return {**defaults, **arguments}


def render(template: Sequence[str], values: Mapping[str, Any]) -> tuple[str, ...]:
    def fill(found: re.Match[str]) -> str:
        if found[1].startswith("{"):
            return found[1]
        value = values[found[1]]
        return value if isinstance(value, str) else json.dumps(value)

    return tuple(_PLACEHOLDER.sub(fill, word) for word in template)


def check_values(template: Sequence[str], values: Mapping[str, Any]) -> Iterator[Finding]:
    options_ended = False
    for word in template:
        options_ended = options_ended or word == "--"
        names = placeholders(word)
        if not names or not all(name in values for name in names):
            continue
        shown = ", ".join(names)
        (argument,) = render([word], values)
        if not all(isinstance(values[name], str | int | float) for name in names):
            yield Finding("content", "invalid_argument", f"{shown} must be one string or number")
        elif problem := unfit_for_argv(argument):
            yield Finding("content", "invalid_argument", f"{shown} {problem}")
        elif found := is_cmd(template[0]) and cmd_syntax_in("".join(str(values[n]) for n in names)):
            message = f"{shown} holds {found!r}, which cmd.exe would read as its own syntax"
            yield Finding("content", "invalid_argument", message)
        elif argument.startswith("-") and not word.startswith("-") and not options_ended:
            message = f"{shown} starts with '-', so the program would take it for an option"
            yield Finding("content", "option_injection", message)


def unfit_for_argv(argument: str) -> str | None:
    if "\0" in argument:
        return "holds a NUL character"
    if len(argument.encode(errors="replace")) > _LONGEST_ARGUMENT:
        return "is longer than one argument may be (128 KiB)"
    return unspellable(argument)
