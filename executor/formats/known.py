"""Tool definitions as each provider takes them. The command line imports this at start-up."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from fumehood.executor.tools.tool import Tool

_SCHEMA_KEYS = {
    "plain": "parameters",
    "openai": "parameters",
    "openai-responses": "parameters",
    "anthropic": "input_schema",
    "gemini": "parametersJsonSchema",
    "ollama": "parameters",
    "mcp": "inputSchema",
    "hermes": "parameters",
}
FORMATS = tuple(_SCHEMA_KEYS)


def definitions(format: str, tools: Sequence[Tool]) -> Any:
    """A list to pass as the provider's `tools`; for hermes, text for the system prompt."""
    import copy

    from fumehood.executor.errors import ConfigurationError, suggestion
    from fumehood.executor.formats.wire_replies import tagged_json

    if format not in FORMATS:
        raise ConfigurationError(f"no format {format!r}; {suggestion(format, FORMATS)}")
    functions = [
        {
            "name": tool.name,
            "description": tool.description,
            # Providers insist on the type, and arguments are always an object. A copy, so that
            # a caller's edits cannot reach the schema that calls are checked against.
            _SCHEMA_KEYS[format]: {"type": "object", **copy.deepcopy(tool.parameters)},
        }
        for tool in tools
    ]
    chat_style = [{"type": "function", "function": function} for function in functions]
    match format:
        case "openai" | "ollama":
            return chat_style
        case "hermes":
            return tagged_json("tools", chat_style)
        case "openai-responses":
            # Strict mode refuses a schema with an optional property.
            return [{"type": "function", **function, "strict": False} for function in functions]
        case "gemini":
            return [{"functionDeclarations": functions}] if functions else []
    return functions
