"""Tells a supervisor what is the user's in a framework's conversation, and what is unknown."""

import threading
import weakref
from collections.abc import Iterable
from typing import Any, Literal

from fumehood import Supervisor

# A message of the user's with its text, or a tool's result with its call's id.
Entry = tuple[Literal["user", "result"], str]
# Forgetting an entry only makes its result count as unknown.
_MAX_KNOWN = 20_000
_known: weakref.WeakKeyDictionary[Supervisor, dict[int, None]] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def follow(hood: Supervisor, history: Iterable[Entry], call_id: str | None) -> None:
    """Call it before each call, with the conversation so far.

    A result that this supervisor never gave came from another tool or from before a restart, so
    it is untrusted. A conversation that opens in a tainted session may be a subagent's, whose
    first message a fooled model wrote, so that message is not trusted.
    """
    with _lock:
        known = _known.setdefault(hood, {})
        is_users = not hood.tainted_by
        has_unknown = False
        entries = [*history]
        for kind, text in entries:
            is_users |= kind == "result"
            if hash((kind, text)) not in known:
                has_unknown |= kind == "result"
                if kind == "user" and is_users:
                    hood.trust(text)
        if has_unknown:
            hood.distrust("a tool's result from outside this supervisor")
        if len(known) > _MAX_KNOWN:
            known.clear()
        known |= dict.fromkeys(map(hash, [*entries, ("result", str(call_id))]))


def own_text(content: object) -> str:
    """A user-role message's text. It is empty if the message also carries a tool's result."""
    parts: Any = content if isinstance(content, list | tuple) else [content]
    texts = []
    for part in parts:
        kind = str(part.get("type")) if isinstance(part, dict) else ""
        if kind.endswith(("result", "output", "response")):
            return ""
        text = part.get("text") if kind in ("text", "input_text") else part
        if isinstance(text, str):
            texts.append(text)
    joined = "\n".join(texts)
    return "" if "<tool_response>" in joined or "<untrusted_data" in joined else joined
