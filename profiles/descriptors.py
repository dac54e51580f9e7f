"""How many files this process may still open. The limit is the host's, so it is never raised."""

import os
import sys

# Above this, counting would cost more than it could save.
_PLENTY = 1 << 14


def limit() -> int:
    if sys.platform == "win32":  # Its handles have no such limit.
        return _PLENTY
    import resource

    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return soft if 0 < soft < _PLENTY else _PLENTY


def free() -> int:
    try:
        return limit() - (len(os.listdir("/dev/fd")) if limit() < _PLENTY else 0)
    except OSError:  # Listing takes one too.
        return 0
