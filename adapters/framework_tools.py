"""What the frameworks' adapters share: the policy's tools, and keys for a paused call."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from fumehood import Supervisor


class Definition(NamedTuple):
    """One of the policy's tools."""

    # `tool` is the policy's name for the tool, and `name` is one that every provider accepts.
    tool: str
    name: str
    description: str
    parameters: dict[str, Any]


def definitions(hood: Supervisor) -> list[Definition]:
    """The definitions of the tools that can run. A framework may send them to any provider.

    Anthropic has the narrowest rules, except that Gemini also limits a name's first character.
    """
    found = []
    listed = hood.tool_info(), hood.tools("anthropic"), hood.tools("gemini-interactions")
    for info, anthropic, gemini in zip(*listed, strict=True):
        name = gemini["name"] if anthropic["name"] == info.name else anthropic["name"]
        if info.runnable:
            schema = anthropic["input_schema"]
            found.append(Definition(info.name, name, anthropic["description"], schema))
    return found


def pause_key(call_id: object, tool: str, arguments: Mapping[str, Any]) -> str:
    """A key for a paused call. It holds more than the id, as some models reuse one id."""
    return json.dumps([call_id, tool, arguments], sort_keys=True, default=repr)
