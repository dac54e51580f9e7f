"""The message that carries a result back to the model, in the format that the call came in."""

import json
from collections.abc import Iterable
from typing import Any


def reply(
    format: str,
    *,
    tool: str,
    provider_call_id: str | int | None,
    text: str,
    is_error: bool,
    value: Any,
) -> dict[str, Any] | str:
    """The model reads `text`. Only MCP has a place for `value` beside it."""
    call_id = "" if provider_call_id is None else str(provider_call_id)
    match format:
        case "openai":
            return {"role": "tool", "tool_call_id": call_id, "content": text}
        case "openai-responses":
            return {"type": "function_call_output", "call_id": call_id, "output": text}
        case "anthropic":
            block = {"type": "tool_result", "tool_use_id": call_id}
            return {**block, "content": text, "is_error": is_error}
        case "gemini":
            answer = {"name": tool, "response": {"error" if is_error else "output": text}}
            return {"functionResponse": {"id": call_id, **answer} if call_id else answer}
        case "ollama":
            message = {"role": "tool", "content": text, "tool_name": tool}
            return {**message, "tool_call_id": call_id} if call_id else message
        case "mcp":
            result = {"content": [{"type": "text", "text": text}], "isError": is_error}
            if is_error or value is None:
                return result
            # Older versions of the protocol allow only an object here.
            structured = value if isinstance(value, dict) else {"result": value}
            return {**result, "structuredContent": structured}
        case "hermes":
            return tagged_json("tool_response", [{"name": tool, "content": text}])
    raise ValueError(f"the format {format!r} has no reply message")


def tagged_json(tag: str, values: Iterable[object]) -> str:
    """One value a line. With `<` escaped, none can close the tag or forge a template's token."""
    lines = (json.dumps(value, ensure_ascii=False).replace("<", r"\u003c") for value in values)
    return "\n".join([f"<{tag}>", *lines, f"</{tag}>"])
