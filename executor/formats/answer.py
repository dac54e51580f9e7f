"""Puts a reply in the terms of the tool that the model was offered, which may not be ours."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict

from fumehood.executor.formats.reply import Reply

_HIDDEN_KEY = "[REDACTED:private_key]"


class ReplyTerms(TypedDict, total=False):
    """What a reply must repeat or rename, to fit the call as the model wrote it."""

    # Fields that the provider wants back.
    echo: dict[str, Any]
    # The alias under which the tool was called.
    name: str
    # The model's name for each argument that the tool names otherwise.
    arguments: Mapping[str, str]
    # Patterns that match a built-in's errors, each with its replacement in the model's terms.
    phrases: Mapping[str, str]
    # Whether the value is lines of a file, which the model expects with their numbers.
    numbered: bool


def echoed(reply: Reply, *keys: str) -> dict[str, Any]:
    return {key: value for key, value in reply.answer.get("echo", {}).items() if key in keys}


def in_models_terms(reply: Reply, parts: Sequence[Reply]) -> Reply:
    """`parts` are the replies to each of the call's commands, if it had several."""
    fields, to = dict(reply._fields), reply._to
    fields["tool"] = to.answer.get("name", fields["tool"])
    if names := to.answer.get("arguments"):
        fields["findings"] = [_renamed(finding, names) for finding in fields["findings"]]
    if phrases := to.answer.get("phrases"):
        for name in filter(fields.get, ("error", "stderr")):
            # What follows a quotation mark is the file's text, which must stay exact.
            ours, mark, quoted = fields[name].partition('"')
            for phrase, theirs in phrases.items():
                ours = re.sub(phrase, theirs, ours)
            fields[name] = ours + mark + quoted
    # Lines are numbered after redaction, because numbers would disguise a secret of several lines.
    if to.answer.get("numbered") and isinstance(fields["value"], str) and not fields["images"]:
        # A hidden key has lost its line breaks, so no line after it can be counted.
        counted, key, rest = fields["value"].partition(_HIDDEN_KEY)
        lines = enumerate(re.findall(r".*\n|.+", counted + key), to.origin.line)
        fields["value"] = "".join(f"{number:6}\t{line}" for number, line in lines) + rest
        if rest.strip():
            fields["stderr"] += "Lines after the hidden key have no numbers; view_range gives them."
        to = to._replace(advice="Read them with view_range, or a long line with bash.")
    return replace(reply, _fields=fields, _to=to._replace(answer={**to.answer, "parts": parts}))


def _renamed(finding: dict[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """A schema finding may name an argument anywhere. Other findings name one only at the start."""
    start = r"(?<!\w)" if finding["layer"] == "schema" else r"\A"
    name = rf"{start}(?:{'|'.join(map(re.escape, names))})(?!\w)"
    return {**finding, "message": re.sub(name, lambda found: names[found[0]], finding["message"])}
