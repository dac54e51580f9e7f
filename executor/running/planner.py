"""Builds each call's profile from the tool's permissions and the workspace as it is now."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from fumehood.executor.child.builtins import HIDDEN_LIST
from fumehood.executor.policy.document import Filesystem, Sandbox
from fumehood.executor.policy.sandbox import limits_of
from fumehood.executor.result import Alert
from fumehood.executor.running.guards import Guarded, Guards
from fumehood.executor.running.host_paths import HostPaths
from fumehood.executor.running.sparing import AskGit
from fumehood.profiles.backend import Backend
from fumehood.profiles.environment import child_environment
from fumehood.profiles.interpreter import package_folders
from fumehood.profiles.job import Job, SandboxError
from fumehood.profiles.profile import Entry, Limits, Profile
from fumehood.profiles.programs import Programs, find_trusted_program
from fumehood.workspace import git
from fumehood.workspace.paths import relative_to
from fumehood.workspace.survey import real_paths_within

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
    guarded: Guarded


class Planner:
    def __init__(self, host: HostPaths, sandbox: Sandbox, backend: Backend) -> None:
        self.host = host
        self.guards = Guards(host, sandbox.hide)
        self.look, self.index = self.guards.look, self.guards.index
        self._sandbox = sandbox
        self._backend = backend
        self._environment = {**os.environ, "PATH": host.search_path}
        self._programs: Programs | None = None
        self._bases: dict[Needs, Profile] = {}

    def plan(self, needs: Needs) -> Plan:
        """Raises SandboxError if the workspace cannot be guarded."""
        if not os.path.isdir(self.host.workspace):
            raise SandboxError(f"the workspace {self.host.workspace} no longer exists")
        is_enforced = self._backend.enforcement.level == "kernel"
        return self._plan(needs, self._ask_git if is_enforced else None)

    def describe(self) -> str:
        """The sandbox of a command that may write, in the platform's own terms."""
        return self._backend.describe(self.plan(Needs(filesystem="write")).profile)

    def alerts(self, plan: Plan, *, guards_held: bool) -> list[Alert]:
        held = guards_held and self._backend.enforcement.level == "kernel"
        write, guarded = plan.profile.write, plan.guarded
        return (
            self.guards.alerts(guarded, write, guarded.protected if held else []) if write else []
        )

    def _plan(self, needs: Needs, ask_git: AskGit | None) -> Plan:
        base = self._base(replace(needs, files=()) if needs.files else needs)
        workspace, read = base.workspace, base.read
        if needs.filesystem != "none" and (main := git.main_git_folder(workspace, base.untrusted)):
            read = tuple(sorted({*read, main}))
        guarded = self.guards.find(read, base.write, ask_git)
        profile = replace(
            base,
            read=read,
            write_files=_entries(needs.files),
            hidden=_entries(guarded.hidden),
            protected=_entries(guarded.protected),
            pinned_links=tuple(guarded.links),
            sockets=_entries(guarded.sockets),
            home_files=_home_files(workspace, guarded.hidden),
        )
        return Plan(profile, guarded)

    def _base(self, needs: Needs) -> Profile:
        """What no call can change: the grants."""
        if needs not in self._bases:
            host, system = self.host, self._backend.system_paths
            programs = self._programs or Programs(system(), self._environment, host.untrusted)
            self._programs = programs
            read = [*programs.read, *host.read, *package_folders("profiles"), *needs.code]
            # A tool without the workspace still needs the interpreter, which may lie in it.
            read += real_paths_within({sys.prefix, sys.base_prefix}, host.untrusted)
            read += host.untrusted if needs.filesystem != "none" else ()
            self._bases[needs] = Profile(
                host.workspace,
                read=tuple(sorted(set(read))),
                write=host.writable if needs.filesystem == "write" else (),
                links=tuple(sorted({**programs.links, **dict(host.links)}.items())),
                env={**programs.env, **child_environment(self._environment, self._sandbox.env)},
                limits=limits_of(self._sandbox, streaming=needs.streaming),
                untrusted=host.untrusted,
            )
        return self._bases[needs]

    def _ask_git(self, tree: str, names: bytes, size: int) -> bytes:
        """In a reading tool's sandbox, with nothing spared on git's word."""
        if (program := find_trusted_program("git", self.host.untrusted)) is None:
            return b""
        profile = self._plan(Needs(filesystem="read"), lambda *_: b"").profile
        job = Job((program, "-C", tree, "-c", "protocol.allow=never", "cat-file", "--batch"), names)
        try:
            limits = Limits(seconds=20, kept_output=size)
            return self._backend.run(replace(profile, limits=limits), job).stdout.kept
        except SandboxError:
            return b""


def _entries(paths: Iterable[str]) -> tuple[Entry, ...]:
    entries = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            entries.append(Entry.at(path))
    return tuple(entries)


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
