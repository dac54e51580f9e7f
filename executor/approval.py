"""Asks the host whether a call may run. Anything but a plain yes is a no."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fumehood.executor.policy import Risk
from fumehood.executor.result import Finding


@dataclass(frozen=True)
class ApprovalRequest:
    tool: str
    # A copy: changing it does not change what runs.
    arguments: dict[str, Any]
    risk_level: Risk
    reason: str


Approver = Callable[[ApprovalRequest], bool]


def ask(approver: Approver | None, request: ApprovalRequest) -> Finding | None:
    """None if the call is approved."""
    if approver is None:
        message = f"the call needs approval ({request.reason}), and there is nobody to ask"
        return Finding("approval", "no_approver", message)
    try:
        approved = approver(request) is True
    except Exception as error:
        return Finding("approval", "approver_error", f"the approver raised {type(error).__name__}")
    return None if approved else Finding("approval", "denied", "the approver refused the call")
