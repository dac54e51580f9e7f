"""The wire formats. The first that can read an object reads it, so a new format goes last."""

from fumehood.executor.errors import ConfigurationError, suggestion
from fumehood.executor.formats import (
    anthropic,
    gemini,
    gemini_interactions,
    hermes,
    mcp,
    ollama,
    openai,
    openai_responses,
    plain,
    printed_replies,
)
from fumehood.executor.formats.format import Format

_MODULES = (plain, openai, openai_responses, anthropic, gemini, ollama, mcp, hermes)
_ALL = (*(module.FORMAT for module in (*_MODULES, gemini_interactions)), *printed_replies.FORMATS)
FORMATS: dict[str, Format] = {format.name: format for format in _ALL}


def format_named(name: str) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise ConfigurationError(f"no format {name!r}; {suggestion(name, FORMATS)}")
    return FORMATS[name]
