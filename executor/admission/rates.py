"""The rate layer: at most so many calls of a tool in any window of time."""

import math
from collections import deque
from collections.abc import Mapping

from fumehood.executor.policy.document import RateLimit
from fumehood.executor.result import Finding


class Rates:
    """Only admitted calls count. The gate holds the lock and supplies the clock."""

    def __init__(self, limits: Mapping[str, RateLimit]) -> None:
        self._limits = limits
        self._recent = {tool: deque[float](maxlen=limit.calls) for tool, limit in limits.items()}

    def findings(self, tool: str, now: float) -> list[Finding]:
        limit = self._limits.get(tool)
        if limit is None or len(self._recent[tool]) < limit.calls:
            return []
        wait = self._recent[tool][0] + limit.seconds - now
        if wait <= 0:
            return []
        message = (
            f"{tool} may run {limit.calls} time(s) in {limit.seconds:g} s; "
            f"try again in {math.ceil(wait)} s"
        )
        return [Finding("rate", "rate_limited", message, f"session.rate_limits.{tool}")]

    def count(self, tool: str, now: float) -> None:
        if tool in self._recent:
            self._recent[tool].append(now)
