"""JSON between <tool_call> tags in a model's text. `text` finds the tags."""

import json
from collections.abc import Iterable

from fumehood.executor.formats import openai, plain
from fumehood.executor.formats.format import Format
from fumehood.executor.formats.proposal import (
    Proposal,
)


def read_tag(value: object) -> list[Proposal]:
    calls = value if isinstance(value, list) and value else [value]
    return [plain.read_call(call, "hermes", "name") for call in calls]


def _tagged(tag: str, values: Iterable[object]) -> str:
    """One value a line. With `<` escaped, none can close the tag or forge a template's token."""
    lines = (json.dumps(value, ensure_ascii=False).replace("<", r"\u003c") for value in values)
    return "\n".join([f"<{tag}>", *lines, f"</{tag}>"])


FORMAT = Format(
    "hermes",
    lambda tools: _tagged("tools", openai.FORMAT.definitions(tools)),
    lambda reply: _tagged(
        "tool_response", [{"name": reply.tool, "content": reply.text_without_images}]
    ),
)
