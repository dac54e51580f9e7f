"""What a person is shown of a staged call's changes, and which of them need a closer look."""

import os
import re
from collections.abc import Iterator, Sequence

from fumehood.executor.call import Call
from fumehood.executor.changes.effects import effects_of, relative_names, set_effects
from fumehood.executor.child.listing import USERS_IGNORE_FILE
from fumehood.executor.planning.guard_finder import GuardFinder
from fumehood.executor.result import Alert
from fumehood.language import N_
from fumehood.profiles.profile import Profile, within_any
from fumehood.workspace.paths.ignoring import GIT_FILES, IgnoreRules
from fumehood.workspace.paths.nodes import Change
from fumehood.workspace.paths.spelling import fold
from fumehood.workspace.publishing.diffs import unified_diff
from fumehood.workspace.publishing.stages import Stage
from fumehood.workspace.tracking.snapshot import ancestors

_COMPILED = r"(?:^|/)__pycache__/[^/]+\.pyc\Z"


def for_review(
    stage: Stage, changes: list[Change], profile: Profile, guards: GuardFinder
) -> tuple[list[Change], list[Change]]:
    """The changes to apply, and those of them to show."""
    flagged = {flag.path for flag in _flags(stage, changes, guards)}
    # The host would run compiled Python, and nobody can read it. Python does as well without.
    kept = [
        change
        for change in changes
        if not (re.search(_COMPILED, change.path) and change.new)
        or not (change.old or change.path in flagged)
    ]
    # The ignore rules are those from before the call, so that it cannot write its own.
    rules = IgnoreRules(stage.workspace, GIT_FILES, profile.home_files[USERS_IGNORE_FILE])
    return kept, [
        change
        for change in kept
        if change.old
        or change.path in flagged
        or not (re.search(_COMPILED, change.path) or rules.covers(change.path))
    ]


def describe(
    call: Call, stage: Stage, changes: list[Change], shown: list[Change], guards: GuardFinder
) -> str | None:
    """Gives the call its diff. Returns why a person should look, unless all is harmless."""
    flags, effects = [*_flags(stage, shown, guards)], effects_of(shown)
    diff = unified_diff(stage.workspace, stage.path, shown)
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


def _flags(stage: Stage, changes: Sequence[Change], guards: GuardFinder) -> Iterator[Alert]:
    """An alert for each new file or link that is not harmless."""
    trusted = [os.path.normpath(path) for path in guards.trusted_now()]
    names = {fold(name) for name in relative_names(stage.workspace, trusted) - {"."}}
    for path, old, new in changes:
        if new is None or new.kind == "folder":
            continue
        if (
            guards.guard.host_obeys(path, is_link=new.kind == "link")
            or within_any(fold(path), names)
            or _is_in_virtual_environment(stage.workspace, path)
        ):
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
