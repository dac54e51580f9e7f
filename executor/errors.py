"""The one exception that hosts see. Whatever a model or a tool does wrong is a Result instead."""

from collections.abc import Iterable
from typing import Any


class ConfigurationError(ValueError):
    """The host's own input is unusable: a policy, a tool, the workspace or the log's place."""


def suggestion(name: object, valid: Iterable[str]) -> str:
    """The end of a message about a host's misspelt name."""
    import difflib

    valid = sorted(valid)
    nearest = difflib.get_close_matches(str(name), valid, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(valid)}"


def require(name: str, value: object, kind: Any, wanted: str) -> None:
    """For the host's own arguments, which no type checker may have seen."""
    if not isinstance(value, kind):
        raise ConfigurationError(f"{name} must be {wanted}, not {type(value).__name__}")
