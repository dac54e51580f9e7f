"""A policy's regular expressions. They meet a model's text, so matching takes linear time."""

from collections.abc import Callable


def searcher(key: str, pattern: str) -> Callable[[bytes], object]:
    """For UTF-8. Raises ValueError, which names the policy's `key`."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        search: Callable[[bytes], object] = re2.compile(pattern.encode(), options).search
    except (re2.error, UnicodeError) as error:
        detail = error.args[0]
        reason = detail.decode(errors="replace") if isinstance(detail, bytes) else error
        raise ValueError(f"{key}: {pattern!r} is not an RE2 expression: {reason}") from None
    return search
