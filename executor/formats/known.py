"""The list of wire formats. The first that reads an object has it, so a new one goes last."""

from fumehood.executor.errors import ConfigurationError, suggestion
from fumehood.executor.formats import (
    anthropic,
    gemini,
    hermes,
    mcp,
    ollama,
    openai,
    openai_responses,
    plain,
)
from fumehood.executor.formats.format import Format

_MODULES = (plain, openai, openai_responses, anthropic, gemini, ollama, mcp, hermes)
FORMATS: dict[str, Format] = {module.FORMAT.name: module.FORMAT for module in _MODULES}


def format_named(name: str) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise ConfigurationError(f"no format {name!r}; {suggestion(name, FORMATS)}")
    return FORMATS[name]
