"""What a person is shown of a staged call's changes, and which of them need a closer look."""

import os
import re
from collections.abc import Iterator
from typing import BinaryIO

from fumehood.executor.call import Call
from fumehood.executor.changes.effects import effects_of, set_effects
from fumehood.executor.changes.published import without_digests
from fumehood.executor.child.listing import USERS_IGNORE_FILE
from fumehood.executor.result import Alert
from fumehood.language import N_
from fumehood.profiles.profile import Profile
from fumehood.workspace.paths.ignoring import GIT_FILES, IgnoreRules
from fumehood.workspace.paths.nodes import Change
from fumehood.workspace.publishing.diffs import Opener, unified_diff
from fumehood.workspace.tracking.snapshot import ancestors
from fumehood.workspace.views.outgoing import Outgoing

_COMPILED = r"(?:^|/)__pycache__/[^/]+\.pyc\Z"


def unreadable_code(outgoing: Outgoing) -> set[str]:
    """Written compiled Python, which the host would run and nobody can read. It is not needed."""
    changes = (*outgoing.changes, *outgoing.held)
    return {path for path, _, new in changes if new and re.search(_COMPILED, path)}


def describe(call: Call, outgoing: Outgoing, profile: Profile) -> str | None:
    """Gives the call its diff. Returns why a person should look, unless all is harmless."""
    changes = sorted(outgoing.everything, key=lambda change: change.path.split("/"))
    flags = [*_flags(profile.workspace, changes, {change.path for change in outgoing.held})]
    shown = changes
    if not call.result.dry_run:
        # The ignore rules are those from before the call, so that it cannot write its own.
        rules = IgnoreRules(profile.workspace, GIT_FILES, profile.home_files[USERS_IGNORE_FILE])
        flagged_paths = {flag.path for flag in flags}
        shown = [c for c in changes if c.old or c.path in flagged_paths or not rules.covers(c.path)]

    def unless_secret(opener: Opener) -> Opener:
        def open_file(change: Change) -> BinaryIO:
            if change.path in outgoing.secrets:
                raise PermissionError(change.path)
            return opener(change)

        return open_file

    effects = without_digests(effects_of(shown), outgoing.secrets)
    diff = unified_diff(shown, unless_secret(outgoing.open_old), unless_secret(outgoing.open_new))
    set_effects(call, effects)
    if unseen := len(effects_of(changes)) - len(effects):
        diff += f"(and {unseen} new files that git ignores)\n"
    call.update(diff=diff)
    if call.result.dry_run:
        call.warn(*flags)
    losses = sum(change.old is not None for change in changes)
    flagged = "; ".join(flag.message for flag in flags[:3])
    if not losses:
        return flagged or None
    more = flagged and f"; {flagged}"
    return N_("it changes or deletes {count} existing path(s){more}", count=losses, more=more)


def _flags(workspace: str, changes: list[Change], held: set[str]) -> Iterator[Alert]:
    """An alert for each new file or link that is not harmless."""
    for path, old, new in changes:
        if new is None or new.kind == "folder":
            continue
        if path in held or _is_in_virtual_environment(workspace, path):
            message = f"it writes {path}, which can make a program run code outside the sandbox"
            yield Alert("trusted_path_changed" if old else "trusted_path_created", path, message)
        elif new.kind == "link" and (os.path.isabs(new.content) or _climbs_out(path, new.content)):
            yield Alert("link_leads_outside", path, f"it makes {path} a link that may lead outside")


def _is_in_virtual_environment(workspace: str, path: str) -> bool:
    return any(
        os.path.lexists(os.path.join(workspace, folder, "pyvenv.cfg")) for folder in ancestors(path)
    )


def _climbs_out(path: str, target: str) -> bool:
    """A `..` after a name is counted as out, since that name may itself be a link."""
    names = [name for name in target.split("/") if name not in ("", ".")]
    climbs = names.count("..")
    return climbs > path.count("/") or names[:climbs] != [".."] * climbs
