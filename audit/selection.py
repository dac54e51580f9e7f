"""Filters for calls, and totals of calls."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from fumehood.audit.records import Call, Record, calls, entries, is_directory_only, timestamp

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Selection(NamedTuple):
    """Filters, all of which a call must match."""

    session: str | None = None
    user: str | None = None
    tool: str | None = None
    status: str | None = None
    since: str | None = None
    until: str | None = None

    def calls(self, records: Iterable[Record]) -> Iterator[Call]:
        """Filters by time and status. The database query has applied the other filters."""
        found = calls(self._begun_in_time(records) if self.since or self.until else records)
        return (call for call in found if self.status in (None, call["status"]))

    def _begun_in_time(self, records: Iterable[Record]) -> Iterator[Record]:
        # An outcome follows its intent, so that a call across the boundary is not "interrupted".
        running: set[str] = set()
        for record in records:
            in_time = record.time >= (self.since or "") and record.time < (self.until or "~")
            if record.call_id in running and record.kind != "intent":
                running.remove(record.call_id)
                yield record
            elif in_time and record.kind != "outcome":
                if record.kind == "intent":
                    running.add(record.call_id)
                yield record


class Totals:
    """Counts of calls, by status and by the layer that stopped them."""

    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self.layers: Counter[str] = Counter()
        self.directory_only = 0

    def add(self, call: Call) -> None:
        self.statuses[call["status"]] += 1
        self.directory_only += is_directory_only(call)
        if layer := stopping_layer(call):
            self.layers[layer] += 1

    def to_dict(self) -> dict[str, object]:
        return {
            "calls": self.statuses.total(),
            "by_status": dict(self.statuses.most_common()),
            "by_layer": dict(self.layers.most_common()),
            "directory_only": self.directory_only,
        }


def stopping_layer(call: Call) -> str | None:
    """The layer that rejected a call, or else the one that stopped its process."""
    if findings := entries(call, "findings"):
        return str(findings[0].get("layer"))
    if call.get("limit"):
        return "limits"
    return "sandbox" if entries(call, "denials") else None


def parse_time(text: str, now: datetime) -> str:
    """An age such as 30d, or an ISO 8601 time: in UTC, like the log, unless it has an offset."""
    try:
        if age := re.fullmatch(r"([0-9]+)([smhdw])", text):
            return timestamp(now - timedelta(**{_UNITS[age[2]]: int(age[1])}))
        moment = datetime.fromisoformat(text)
        return timestamp(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is not a time: write an age (90s, 15m, 12h, 30d, 2w) "
            "or a date (2030-01-31, 2030-01-31T09:00+08:00)"
        ) from None
