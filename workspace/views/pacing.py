"""Decides when to publish while processes are still writing. Pure."""

_QUIET_SECONDS = 0.25
# A copy that never falls quiet is published after this long.
_PATIENCE_SECONDS = 2
# Each publication keeps what it replaces. So after this many in a row, they come further apart.
_FREE_IN_A_ROW, _LONGEST_PAUSE = 10, 30


class Pacing:
    def __init__(self) -> None:
        self._changed_at = self._published_at = 0.0
        self._waiting_since: float | None = None
        self._in_a_row = 0

    def is_due(self, now: float, has_changed: bool, *, is_waiting: bool) -> bool:
        """`has_changed` since the last question. `is_waiting`: there are changes to publish."""
        if has_changed:
            self._changed_at = now
        if not is_waiting:
            self._waiting_since = None
            return False
        if self._waiting_since is None:
            self._waiting_since = now
            if now - self._published_at > _PATIENCE_SECONDS:
                self._in_a_row = 0
        pause = min(_LONGEST_PAUSE, max(0, self._in_a_row - _FREE_IN_A_ROW))
        is_quiet = now - self._changed_at >= _QUIET_SECONDS
        has_waited = now - self._waiting_since >= _PATIENCE_SECONDS
        if now - self._published_at < pause or not (is_quiet or has_waited):
            return False
        self._published_at, self._waiting_since = now, None
        self._in_a_row += 1
        return True
