"""Hermes: JSON between <tool_call> tags in a model's text. `text.py` reads the calls."""

import json
from collections.abc import Iterable

from fumehood.executor.formats import openai
from fumehood.executor.formats.format import Format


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
