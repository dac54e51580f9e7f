"""Merges a policy with the one that it extends. Pure."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from fumehood.executor.policy.document import Document

# What a parent forbids stays forbidden.
_ADDED = (
    *("hide", "deny", "deny_commands", "deny_network"),
    *("blocked_patterns", "scan_patterns", "untrusted_paths"),
)
_TABLES = ("rate_limits", "set_env", "hosts")


def merged(parent: Document, child: Document, written: Mapping[str, Any]) -> Document:
    """`written` is the child's data as its file has it. Only keys that are written there count."""
    tools = {entry.name: entry for entry in parent.tools}
    repeated = []
    seen = set()
    for entry, keys in zip(child.tools, written.get("tools", ()), strict=True):
        if entry.name in seen:
            repeated.append(entry)  # The registry will refuse the repeat, as in any policy.
        elif entry.name in tools and not (entry.command or entry.function):
            tools[entry.name] = _merged(tools[entry.name], entry, keys)
        else:
            tools[entry.name] = entry
        seen.add(entry.name)
    document: Document = _merged(parent, child, written)
    session = document.session
    if session.tools is not None and child.session.tools is None:
        own = (entry.name for entry in child.tools if entry.command or entry.function)
        session = dataclasses.replace(session, tools=tuple(dict.fromkeys((*session.tools, *own))))
    entries = (*tools.values(), *repeated)
    return dataclasses.replace(document, extends=None, session=session, tools=entries)


def _merged(parent: Any, child: Any, written: Mapping[str, Any]) -> Any:
    changes = {}
    for key in written:
        old, new = getattr(parent, key), getattr(child, key)
        if dataclasses.is_dataclass(old):
            new = _merged(old, new, written[key])
        elif key in _ADDED:
            new = (*old, *new)
        elif key in _TABLES:
            new = old | new
        changes[key] = new
    return dataclasses.replace(parent, **changes)
