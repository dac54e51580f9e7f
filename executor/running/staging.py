"""Runs a writing call against a view of the workspace, then drops or applies what it did."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fumehood.executor.call import Call
from fumehood.executor.child.listing import USERS_IGNORE_FILE
from fumehood.executor.concurrency import uninterrupted
from fumehood.executor.result import Alert, Effect
from fumehood.executor.running.effects import look_at, relative_names, set_effects
from fumehood.language import N_
from fumehood.profiles.job import Outcome, SandboxError
from fumehood.profiles.profile import Entry, Profile, cache_layers, within, within_any
from fumehood.workspace import git
from fumehood.workspace.diffs import unified_diff
from fumehood.workspace.ignoring import GIT_FILES, IgnoreRules
from fumehood.workspace.nodes import Change
from fumehood.workspace.snapshot import ancestors
from fumehood.workspace.spelling import fold
from fumehood.workspace.staging import Stage, StagingError
from fumehood.workspace.startup_files import is_startup_file
from fumehood.workspace.store import Store
from fumehood.workspace.transaction import UnfinishedError

_COMPILED = r"(?:^|/)__pycache__/[^/]+\.pyc\Z"


class StagedCall:
    """One call whose writes land beside the workspace, until they are applied."""

    def __init__(
        self, call: Call, store: str, can_mount: bool, trusted: Callable[[], list[str]]
    ) -> None:
        self._call, self._store = call, Store(store, call.cancel)
        self._can_mount, self._trusted = can_mount, trusted

    def run(
        self,
        profile: Profile,
        execute: Callable[[Profile], Outcome],
        before_applying: Callable[[str | None], None],
        *,
        is_reviewed: bool,
        keep_undo: bool,
        is_half_done: Callable[[Outcome], bool],
    ) -> Outcome:
        """Raises SandboxError if nothing ran."""
        call, outcome = self._call, None
        try:
            with self._store.scratch() as folder:
                stage = Stage(profile.workspace, look_at(profile, profile.workspace), folder)
                outcome = self._execute_on(stage, profile, execute)
                changes = stage.changes()
                if is_half_done(outcome) and not call.result.dry_run:
                    raise StagingError("git had to change a guarded file too; see the denials")
                reason = None
                if call.result.dry_run:
                    self._describe(stage, changes, changes)
                elif is_reviewed:
                    changes, shown = self._for_review(stage, changes, profile)
                    reason = self._describe(stage, changes, shown)
                if not call.result.dry_run:
                    self._apply(stage, changes, lambda: before_applying(reason), keep_undo)
        except UnfinishedError as error:
            call.update(status="failed", value=None, error=str(error), effects=None)
        except (OSError, StagingError) as error:
            if outcome is None:
                raise SandboxError(f"the call could not be staged: {error}") from error
            call.update(
                status="failed", value=None, error=f"nothing was applied: {error}", effects=[]
            )
        assert outcome is not None
        return outcome

    def _execute_on(
        self, stage: Stage, profile: Profile, execute: Callable[[Profile], Outcome]
    ) -> Outcome:
        # Other writable paths lie inside the workspace, or staging would have been refused.
        profile = replace(profile, write=profile.write[:1])
        if self._can_mount and profile.write:
            try:
                for folder in cache_layers(stage.work) if profile.cache else ():
                    os.mkdir(folder, 0o700)
                return execute(replace(profile, overlay=(stage.view, stage.work)))
            except SandboxError:
                pass  # Nothing ran. Not every bubblewrap, kernel or file system takes an overlay.
        stage.copy(relative_names(profile.workspace, [entry.path for entry in profile.hidden]))
        return execute(
            _on_copy(replace(profile, cache=None), stage.view, can_mount=self._can_mount)
        )

    def _for_review(
        self, stage: Stage, changes: list[Change], profile: Profile
    ) -> tuple[list[Change], list[Change]]:
        """What to apply, and what of that to show."""
        flagged = {flag.path for flag in self._flags(stage, changes)}
        # The host would run compiled Python, and nobody can read it. Python does as well without.
        kept = [
            change
            for change in changes
            if not (re.search(_COMPILED, change.path) and change.new)
            or not (change.old or change.path in flagged)
        ]
        # The rules are those from before the call, so it cannot write its own.
        rules = IgnoreRules(stage.workspace, GIT_FILES, profile.home_files[USERS_IGNORE_FILE])
        return kept, [
            change
            for change in kept
            if change.old
            or change.path in flagged
            or not (re.search(_COMPILED, change.path) or rules.covers(change.path))
        ]

    def _describe(self, stage: Stage, changes: list[Change], shown: list[Change]) -> str | None:
        """Gives the call its diff. Returns why a person should look, unless all is harmless."""
        flags, diff = [*self._flags(stage, shown)], unified_diff(stage.workspace, stage.view, shown)
        set_effects(self._call, effects := effects_of(shown))
        if unseen := len(effects_of(changes)) - len(effects):
            diff += f"(and {unseen} new files that git ignores)\n"
        self._call.update(diff=diff)
        if self._call.result.dry_run:
            self._call.warn(*flags)
        losses = sum(change.old is not None for change in changes)
        flagged = "; ".join(flag.message for flag in flags[:3])
        if not losses:
            return flagged or None
        more = flagged and f"; {flagged}"
        return N_("it changes or deletes {count} existing path(s){more}", count=losses, more=more)

    def _apply(
        self, stage: Stage, changes: list[Change], ask: Callable[[], None], keep_undo: bool
    ) -> None:
        call = self._call

        def apply() -> None:
            if changes:
                self._store.apply(call.result.call_id, stage, changes, keep=keep_undo)
            stage.carry_over_times()
            set_effects(call, effects_of(changes))

        try:
            ask()
        finally:
            call.update(effects=[])  # What the log says if the call ends here.
        if not call.is_rejected:
            uninterrupted(apply, call.cancel)

    def _flags(self, stage: Stage, changes: Sequence[Change]) -> Iterator[Alert]:
        """Additions that are not harmless."""
        trusted = self._trusted()
        inside = relative_names(stage.workspace, [os.path.normpath(path) for path in trusted])
        names = {fold(name) for name in inside - {"."}}
        for change in changes:
            path, new = change.path, change.new
            if new is None or new.kind == "folder":
                continue
            # A HEAD outside .git can make any folder a repository, with a config of its own.
            *folders, name = fold(path).split("/")
            makes_repository = name == "head" and ".git" not in folders
            runs_later = (
                (git.is_trusted_by_git(path) and not path.endswith(".sample"))
                or makes_repository
                or within_any(fold(path), names)
                or is_startup_file(path, is_link=new.kind == "link")
                or _is_in_virtual_environment(stage.workspace, path)
            )
            if runs_later:
                message = f"it writes {path}, which can make a program run code outside the sandbox"
                yield Alert(
                    "trusted_path_changed" if change.old else "trusted_path_created", path, message
                )
            elif new.kind == "link" and (
                os.path.isabs(new.content) or _climbs_out(path, new.content)
            ):
                yield Alert(
                    "link_leads_outside", path, f"it makes {path} a link that may lead outside"
                )


def effects_of(changes: Sequence[Change]) -> list[Effect]:
    effects = []
    for path, old, new in changes:
        existed, exists = (node is not None and node.kind != "folder" for node in (old, new))
        if existed or exists:
            digest = new.content if new and new.kind == "file" else None
            effects.append(Effect.of(path, existed, exists, digest))
    return effects


def _is_in_virtual_environment(workspace: str, path: str) -> bool:
    return any(
        os.path.lexists(os.path.join(workspace, folder, "pyvenv.cfg")) for folder in ancestors(path)
    )


def _climbs_out(path: str, target: str) -> bool:
    """A `..` after a name is counted as out, since that name may itself be a link."""
    names = [name for name in target.split("/") if name not in ("", ".")]
    climbs = names.count("..")
    return climbs > path.count("/") or names[:climbs] != [".."] * climbs


def _on_copy(profile: Profile, view: str, *, can_mount: bool) -> Profile:
    """With mounts, the copy appears at the workspace's path. Without, the call works in it."""
    workspace = profile.workspace

    def moved(path: str) -> str:
        return view + path.removeprefix(workspace) if within(path, workspace) else path

    def also_in_copy(entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
        inside = (entry.path for entry in entries if within(entry.path, workspace))
        return (*entries, *(Entry.at(moved(path)) for path in inside))

    files = [Entry.at(moved(entry.path)) for entry in profile.write_files]
    if can_mount:
        paths = [entry.path for entry in profile.write_files]
        return replace(
            profile,
            stand_ins={
                **profile.stand_ins,
                **{path: moved(path) for path in (*profile.write, *paths)},
            },
            write_files=tuple(
                copy._replace(path=path) for copy, path in zip(files, paths, strict=True)
            ),
        )
    whole = bool(profile.write)
    return replace(
        profile,
        workspace=view,
        read=(*profile.read, view),
        write=(view,) if whole else (),
        write_files=tuple(files),
        hidden=also_in_copy(profile.hidden) if whole else profile.hidden,
        protected=also_in_copy(profile.protected),
        pinned_links=tuple(map(moved, profile.pinned_links)),
    )
