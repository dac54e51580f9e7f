"""Decides which of a tool's changes wait for the owner's word. Pure."""

import os
import re
from collections.abc import Callable, Collection

from fumehood.workspace.guards import git_files, git_settings
from fumehood.workspace.guards.guard import Guard
from fumehood.workspace.paths.nodes import Change
from fumehood.workspace.paths.patterns import folders_above
from fumehood.workspace.paths.spelling import fold

# No config file, nor a rebase's list of commands, is read past this. A longer one is held.
LARGEST_JUDGED = 1 << 20


class HoldRules:
    def __init__(self, guard: Guard, trusted: Collection[str]) -> None:
        """`trusted` are the further paths that the owner's own settings make the host run."""
        self._guard, self._trusted = guard, set(map(fold, trusted))
        self._above_trusted = {each for path in self._trusted for each in folders_above(path)}

    def holds(
        self, change: Change, is_own: bool, contents: Callable[[Change], tuple[bytes, bytes]]
    ) -> bool:
        """`is_own`: a tool wrote what the change replaces. `contents` gives the old and new bytes,
        up to one more than LARGEST_JUDGED."""
        path, old, new = change
        kinds = {node.kind for node in (old, new) if node}
        if kinds == {"folder"} or (new is None and is_own):
            return False
        in_git_folder = git_files.split(path) is not None and not self._guard.is_disposable
        if new and new.kind == "file" and kinds == {"file"} and in_git_folder:
            if git_files.needs_lock(path) and path.endswith("/config") and self._obeys(path, False):
                before, after = contents(change)
                if max(len(before), len(after)) > LARGEST_JUDGED:
                    return True
                is_owners = old is not None and not is_own
                # `git config` writes no comments, so a new one shows that the text was edited.
                if is_owners and _comments(after) - _comments(before):
                    return True
                texts = os.fsdecode(before), os.fsdecode(after)
                return not git_settings.is_harmless_change(*texts, is_owners=is_owners)
            is_plain = git_files.is_object(path) or git_files.is_state(path)
            text = b"" if is_plain else contents(change)[1]
            is_unread = len(text) > LARGEST_JUDGED and path.endswith("todo")
            if is_unread or git_files.can_run_or_redirect(path, text):
                return True
        # A link brings whatever lies behind it.
        is_link = "link" in kinds
        if is_link and (in_git_folder or fold(path) in self._above_trusted):
            return True
        return self._obeys(path, is_link)

    def _obeys(self, path: str, is_link: bool) -> bool:
        folded = fold(path)
        is_trusted = not self._trusted.isdisjoint([folded, *folders_above(folded)])
        is_sample = path.endswith(".sample") and folded not in self._trusted
        return (is_trusted and not is_sample) or self._guard.host_obeys(path, is_link=is_link)


def _comments(config: bytes) -> set[bytes]:
    return set(re.findall(rb"(?m)^[ \t]*[#;].*", config))
