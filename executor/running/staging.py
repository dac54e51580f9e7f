"""Runs a writing call against a view of the workspace, then drops or applies what it did."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fumehood.executor.admission.approval import Staged
from fumehood.executor.result import Alert, Effect, Finding, Result
from fumehood.executor.running.effects import capped, look_at, relative_names
from fumehood.executor.running.planner import Plan
from fumehood.profiles.backend import Backend
from fumehood.profiles.job import Job, Outcome, SandboxError
from fumehood.profiles.profile import Entry, Profile, within, within_any
from fumehood.workspace import git
from fumehood.workspace.diffs import unified_diff
from fumehood.workspace.nodes import Change
from fumehood.workspace.snapshot import ancestors
from fumehood.workspace.staging import Stage, StagingError
from fumehood.workspace.startup_files import is_startup_file
from fumehood.workspace.store import Store


class Fate(NamedTuple):
    """What becomes of the changes."""

    dry_run: bool
    keep_undo: bool
    # Asked unless the changes only add harmless files. Returns a refusal, or None.
    review: Callable[[Staged], Finding | None] | None


class StagedCalls:
    def __init__(self, backend: Backend, store: str, trusted: Callable[[], list[str]]) -> None:
        self._backend = backend
        self._store = Store(store)
        self._trusted = trusted

    def run(
        self, plan: Plan, job: Job, fate: Fate, as_result: Callable[[Profile, Outcome], Result]
    ) -> Result:
        """Raises SandboxError if nothing ran."""
        profile = plan.profile
        result = None
        try:
            with self._store.scratch() as folder:
                stage = Stage(profile.workspace, look_at(profile, profile.workspace), folder)
                result = as_result(*self._run_on(stage, profile, job))
                return self._settle(result, stage, fate)
        except (OSError, StagingError) as error:
            if result is None:
                raise SandboxError(f"the call could not be staged: {error}") from error
            return replace(
                result, status="failed", value=None, error=f"nothing was applied: {error}"
            )

    def _run_on(self, stage: Stage, profile: Profile, job: Job) -> tuple[Profile, Outcome]:
        # Other writable paths lie inside the workspace, or staging would have been refused.
        profile = replace(profile, write=profile.write[:1])
        if self._backend.can_mount and profile.write:
            try:
                return profile, self._backend.run(
                    replace(profile, overlay=(stage.view, stage.work)), job
                )
            except SandboxError:
                pass  # Nothing ran. Not every bubblewrap, kernel or file system takes an overlay.
        hidden = relative_names(profile.workspace, [entry.path for entry in profile.hidden])
        stage.copy(hidden)
        profile = _on_copy(profile, stage.view, can_mount=self._backend.can_mount)
        return profile, self._backend.run(profile, job)

    def _settle(self, result: Result, stage: Stage, fate: Fate) -> Result:
        changes = stage.changes()
        effects, alerts = capped(effects_of(changes))
        flags = list(self._flags(stage, changes)) if fate.dry_run or fate.review else []
        diff = (
            unified_diff(stage.workspace, stage.view, changes)
            if fate.dry_run or fate.review
            else None
        )
        staged = replace(result, effects=effects, diff=diff, warnings=alerts)
        if fate.dry_run:
            return replace(staged, warnings=alerts + flags)
        losses = [change.path for change in changes if change.old]
        if fate.review and (losses or flags):
            reasons = [f"it changes or deletes {len(losses)} existing path(s)"] if losses else []
            reason = "; ".join([*reasons, *(flag.message for flag in flags[:3])])
            if refusal := fate.review(Staged(reason, effects, diff or "")):
                return replace(
                    staged, status="rejected", findings=[refusal], rule=refusal.rule, effects=[]
                )
        if changes:
            self._store.apply(result.call_id, stage, changes, keep=fate.keep_undo)
        stage.carry_over_times()
        return staged

    def _flags(self, stage: Stage, changes: Sequence[Change]) -> Iterator[Alert]:
        """Additions that are not harmless."""
        trusted = self._trusted()
        names = relative_names(stage.workspace, [os.path.normpath(path) for path in trusted]) - {
            "."
        }
        for change in changes:
            path, new = change.path, change.new
            if new is None or new.kind == "folder":
                continue
            # A HEAD outside .git can make any folder a repository, with a config of its own.
            makes_repository = os.path.basename(path) == "HEAD" and ".git" not in path.split("/")
            runs_later = (
                (git.is_trusted_by_git(path) and not path.endswith(".sample"))
                or makes_repository
                or within_any(path, names)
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
            stand_ins={path: moved(path) for path in (*profile.write, *paths)},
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
