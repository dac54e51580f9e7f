"""Builds each call's profile from the tool's permissions and the workspace as it is now."""

import contextlib
import functools
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fumehood.executor.checks import Place
from fumehood.executor.child.builtins import HIDDEN_LIST
from fumehood.executor.grounds import Grounds
from fumehood.executor.policy import Filesystem, Sandbox
from fumehood.executor.result import Alert
from fumehood.executor.settings import limits_of
from fumehood.profiles.backend import Backend, SandboxError
from fumehood.profiles.environment import child_environment
from fumehood.profiles.interpreter import package_folders
from fumehood.profiles.profile import Entry, Limits, Profile, outermost, within, within_any
from fumehood.profiles.programs import Programs
from fumehood.workspace import git
from fumehood.workspace.hiding import HideRules
from fumehood.workspace.index import Index
from fumehood.workspace.paths import locate, relative_to
from fumehood.workspace.survey import (
    Survey,
    fingerprints,
    locked_folders_above,
    real_paths_within,
    survey,
)

MOST_GUARDED_PATHS = 1000
_MOST_ALERTS = 100
# Lets git commit where the repository names nobody. The host's own settings stay out of reach.
_GIT_CONFIG = "[user]\n\tname = fumehood\n\temail = fumehood@localhost\n"


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What one call is entitled to."""

    filesystem: Filesystem
    # For `append`: the only files that may be written.
    files: tuple[str, ...] = ()
    # Code that the child must import, beyond the launcher.
    code: tuple[str, ...] = ()
    streaming: bool = False


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What an adapter chooses for one of the host's own commands. No proposal reaches it."""

    limits: Limits
    env: Mapping[str, str]
    code: tuple[str, ...]
    # A folder to show as /tmp, on a backend that mounts. It must lie outside every grant.
    tmp: str | None
    # What the command is for, where its words would not tell a reader of the log.
    action: str | None

    def logged(self) -> dict[str, object]:
        # Names alone, as a variable is the usual place for a secret.
        known = {"action": self.action, "env": sorted(self.env)}
        return {name: value for name, value in known.items() if value}

    def applied_to(self, plan: "Plan") -> "Plan":
        profile = replace(
            plan.profile,
            limits=self.limits,
            env={**plan.profile.env, **self.env},
            stand_ins={"/tmp": self.tmp} if self.tmp else {},
        )
        return replace(plan, profile=profile)


@dataclass(frozen=True)
class Plan:
    profile: Profile
    # What the host trusts in the writable places, as it stood before the call.
    trusted_before: dict[str, tuple[int, ...]] = field(default_factory=dict)


class Confinement:
    def __init__(self, grounds: Grounds, sandbox: Sandbox, backend: Backend) -> None:
        self.grounds = grounds
        self._sandbox = sandbox
        self._backend = backend
        self._hiding = HideRules(sandbox.hide)
        self._host = dict(os.environ)
        self.index = Index(grounds.workspace, self._hiding)
        self._bases: dict[Needs, tuple[Profile, list[str]]] = {}

    @functools.cached_property
    def _programs(self) -> Programs:
        return Programs(self._backend.system_paths(), self._host, self.grounds.untrusted)

    def look(self, path: str) -> Place:
        """What the path layer needs to know about a path from a model."""
        location = locate(self.grounds.workspace, path)
        if location.relative in (None, "."):
            return Place(location)
        assert location.relative is not None
        spelled = os.path.normpath(os.path.join(self.grounds.workspace, path))
        names = (location.relative, _as_spelled(spelled, self.grounds.workspace))
        is_folder = location.kind == "folder"
        return Place(
            location,
            hidden=any(self._hiding.hides_or_lies_in_hidden(n, is_folder=is_folder) for n in names),
            protected=any(map(git.is_trusted_by_git, names))
            or within_any(location.real, self.grounds.trusted),
        )

    def _base(self, needs: Needs) -> tuple[Profile, list[str]]:
        """What no call can change: the grants, and the log's files that they would show."""
        if needs not in self._bases:
            grounds, programs = self.grounds, self._programs
            read = [*programs.read, *grounds.read, *package_folders("profiles"), *needs.code]
            # A tool without the workspace still needs the interpreter, which may lie in it.
            read += real_paths_within({sys.prefix, sys.base_prefix}, grounds.untrusted)
            read += grounds.untrusted if needs.filesystem != "none" else ()
            profile = Profile(
                grounds.workspace,
                read=tuple(sorted(set(read))),
                write=grounds.untrusted if needs.filesystem == "write" else (),
                links=tuple(sorted({**programs.links, **dict(grounds.links)}.items())),
                env={**programs.env, **child_environment(self._host, self._sandbox.env)},
                limits=limits_of(self._sandbox, streaming=needs.streaming),
                untrusted=grounds.untrusted,
            )
            self._bases[needs] = profile, [f for f in grounds.audit_files if within_any(f, read)]
        return self._bases[needs]

    def plan(self, needs: Needs) -> Plan:
        """Raises SandboxError if the workspace cannot be guarded."""
        grounds = self.grounds
        base, audit_files = self._base(replace(needs, files=()) if needs.files else needs)
        workspace, read, write = base.workspace, base.read, base.write
        if needs.filesystem != "none" and (main := git.main_git_folder(workspace, base.untrusted)):
            read = tuple(sorted({*read, main}))
            audit_files = list(grounds.audit_files)

        shown = [workspace]
        if needs.filesystem == "none":
            shown = [path for path in grounds.read if within(path, workspace)]
        found = self._survey(write, shows_workspace=bool(shown))
        if workspace in found.opaque:
            raise SandboxError(f"the workspace {workspace} cannot be listed; check its permissions")
        trusted = [*found.trusted(), *grounds.trusted] if write else []
        hidden, protected = _guards(
            [
                path
                for path in real_paths_within([*found.hidden, *found.opaque], grounds.untrusted)
                if within_any(path, shown) or not within(path, workspace)
            ]
            + real_paths_within(audit_files, read),
            real_paths_within(trusted, write),
            grounds.untrusted,
        )
        profile = replace(
            base,
            read=read,
            write_files=_entries(needs.files),
            hidden=_entries(hidden),
            protected=_entries(protected),
            sockets=_entries(found.sockets),
            home_files=_home_files(workspace, hidden),
        )
        return Plan(profile, fingerprints(trusted))

    def describe(self) -> str:
        """The sandbox of a command that may write, in the platform's own terms."""
        return self._backend.describe(self.plan(Needs(filesystem="write")).profile)

    def alerts(self, plan: Plan) -> list[Alert]:
        """What the call added to the things that the host runs or trusts.

        A path that does not exist cannot be mounted over without creating it, and neither can a
        link, so these cannot be prevented. In directory-only mode no change can.
        """
        if not plan.profile.write:
            return []
        found = self._survey(plan.profile.write, shows_workspace=True)
        already_hidden = {entry.path for entry in plan.profile.hidden}
        suspects = [*found.trusted(), *self.grounds.trusted, *set(found.opaque) - already_hidden]
        enforced = self._backend.enforcement.level == "kernel"
        guarded = [entry.path for entry in plan.profile.protected if enforced]
        alerts = []
        for path, fingerprint in sorted(fingerprints(suspects).items()):
            if plan.trusted_before.get(path) == fingerprint or within_any(path, guarded):
                continue
            if within_any(path, plan.profile.write):
                alerts.append(self._alert(path, plan, opaque=path in found.opaque))
        return alerts[:_MOST_ALERTS]

    def _alert(self, path: str, plan: Plan, *, opaque: bool) -> Alert:
        workspace = self.grounds.workspace
        shown = relative_to(workspace, path) or path
        if opaque:
            message = f"the call left {shown} impossible to list, so its contents are unchecked"
            return Alert("unreadable_folder", shown, message)
        change = "changed" if path in plan.trusted_before else "created"
        message = (
            f"the call {change} {shown}, which can make git or Python run code outside the "
            "sandbox; read it before you use them here"
        )
        return Alert(f"trusted_path_{change}", shown, message)

    def _survey(self, write: Sequence[str], *, shows_workspace: bool) -> Survey:
        workspace = self.grounds.workspace
        found = self.index.survey() if shows_workspace else Survey()
        for root in outermost(path for path in write if not within(path, workspace)):
            other = survey(root, None)
            names = ("git_folders", "git_pointers", "sockets", "opaque")
            found = replace(found, **{n: getattr(found, n) + getattr(other, n) for n in names})
        return found


def _guards(
    hidden: Sequence[str], protected: Sequence[str], roots: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The fewest paths that cover what must be hidden and what must be protected."""
    hidden, protected = outermost(hidden), outermost(protected)
    if len(hidden) + len(protected) > MOST_GUARDED_PATHS:
        raise SandboxError(
            f"the workspace has {len(hidden)} separate paths to hide and {len(protected)} to "
            f"protect, and the limit is {MOST_GUARDED_PATHS} together; hide whole folders "
            "instead of scattered files"
        )
    hidden = outermost([*hidden, *locked_folders_above([*hidden, *protected], roots)])
    return hidden, [path for path in protected if not within_any(path, hidden)]


def _entries(paths: Iterable[str]) -> tuple[Entry, ...]:
    entries = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            entries.append(Entry.at(path))
    return tuple(entries)


def _as_spelled(path: str, workspace: str) -> str:
    try:
        path = os.path.relpath(path, workspace)
    except ValueError:  # It came in by way of another drive.
        path = os.path.splitdrive(path)[1]
    return path.replace(os.sep, "/")


def _home_files(workspace: str, hidden: Sequence[str]) -> dict[str, str]:
    """Git's settings, and what is hidden. `git add -A` would stop at a file it cannot read."""
    names = [name for path in hidden if (name := relative_to(workspace, path))]
    patterns = (re.sub(r"([][*?\\ ])", r"\\\1", name).replace("\n", "?") for name in names)
    ignored = "".join(f"**/{pattern}\n" for pattern in patterns)
    return {
        ".config/git/config": _GIT_CONFIG,
        ".config/git/ignore": ignored,
        HIDDEN_LIST: json.dumps(names),
    }
