"""Whether a request that an endpoint refused may be sent again, and when. Pure."""

import contextlib
import email.utils
import time
from collections.abc import Mapping

MAX_RETRIES = 3
# Busy, overloaded, or failing for the moment.
_PASSING = (408, 429, 500, 502, 503, 504, 529)


def seconds_to_wait(status: int, headers: Mapping[str, str], body: str, tried: int) -> float | None:
    """None if it may not. `tried` counts the retries so far."""
    # An account with no credit gets 429 too, and waiting does not help it.
    is_passing = status in _PASSING and "insufficient_quota" not in body
    may_retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), is_passing)
    if not may_retry or tried >= MAX_RETRIES:
        return None
    asked = headers.get("retry-after", "")
    with contextlib.suppress(ValueError):
        return max(0.0, float(headers.get("retry-after-ms", "")) / 1000)
    with contextlib.suppress(ValueError):
        return max(0.0, float(asked))
    with contextlib.suppress(ValueError, OverflowError):
        return max(0.0, email.utils.parsedate_to_datetime(asked).timestamp() - time.time())
    return 0.5 * 2.0**tried
