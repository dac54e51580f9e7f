"""What the audit log holds about one chat. Neither the model nor the loop is believed."""

import os
from collections.abc import Collection
from typing import NamedTuple

from fumehood.audit.database import AuditError
from fumehood.audit.reading import LogReader
from fumehood.audit.records import Call
from fumehood.audit.selection import Selection


class Evidence(NamedTuple):
    """One chat's calls, as the log has them."""

    calls: list[Call]
    # Why the list of calls is incomplete or cannot be trusted.
    problem: str | None = None


def last_record(log: str) -> int:
    """The number of the log's last record. It separates a chat from its session's earlier calls."""
    if not os.path.exists(log) or not os.path.getsize(log):
        return 0
    with LogReader(log) as snapshot:
        return snapshot.head().seq


def read_evidence(log: str, session: str, after: int, expected: Collection[str]) -> Evidence:
    """`expected` holds the ids of the calls that the loop saw end."""
    try:
        if not expected and last_record(log) == after:
            return Evidence([])
        with LogReader(log) as snapshot:
            if problem := snapshot.verify().problem:
                return Evidence([], f"the log's chain is broken, so it proves nothing: {problem}")
            in_session = snapshot.calls(Selection(session=session))
            calls = [call for call in in_session if call["records"][0] > after]
    except AuditError as error:
        return Evidence([], str(error))
    missing = len(set(expected) - {call["call_id"] for call in calls})
    return Evidence(calls, f"the log lacks {missing} of this chat's calls" if missing else None)
