"""Builds each call's profile from the tool's permissions and the workspace as it is now."""

import functools
import os
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from fumehood.executor.planning.git_calls import wrapper_script
from fumehood.executor.planning.guard_finder import Guarded, GuardFinder
from fumehood.executor.planning.home import HomeFiles
from fumehood.executor.planning.host_paths import HostPaths
from fumehood.executor.planning.secret_exemptions import AskGit
from fumehood.executor.policy.document import SandboxSettings
from fumehood.executor.policy.sandbox import limits_of
from fumehood.executor.tools.tool import Filesystem
from fumehood.profiles.backend import Backend
from fumehood.profiles.environment import child_environment
from fumehood.profiles.interpreter import package_folders
from fumehood.profiles.job import Job, SandboxError
from fumehood.profiles.profile import Entry, Limits, Profile
from fumehood.profiles.programs import Programs, find_trusted_program
from fumehood.workspace.guards import git
from fumehood.workspace.tracking.survey import real_paths_within


class Planner:
    """Holds what all of one supervisor's profiles share."""

    def __init__(
        self,
        host: HostPaths,
        sandbox: SandboxSettings,
        backend: Backend,
        environment: Mapping[str, str],
        parent: "Planner | None" = None,
    ) -> None:
        """A fork takes its programs from its `parent`, which knows the links not to trust."""
        self.host, self.guards = host, GuardFinder(host, sandbox, environment)
        self.home = HomeFiles(host, environment)
        self.limits = limits_of(sandbox, streaming=False)
        self._sandbox, self._backend = sandbox, backend
        self.environment = {**environment, "PATH": host.search_path}
        # The one cache of plans, by the tool's access and its code.
        self._plans: dict[object, tuple[Profile, Guarded]] = {}
        if parent:
            inherited = parent.common
            self.common = replace(
                inherited,
                workspace=host.workspace,
                read=(
                    *(path for path in inherited.read if path not in parent.host.read),
                    *host.read,
                ),
                untrusted=tuple(dict.fromkeys((*host.untrusted, *inherited.untrusted))),
                scripts={},
            )

    def plan(
        self,
        filesystem: Filesystem,
        *,
        code: tuple[str, ...] = (),
        files: Collection[str] = (),
        ask_git: AskGit | None = None,
    ) -> tuple[Profile, Guarded]:
        """Raises SandboxError if the workspace cannot be guarded.

        `code` is what the child must read to start. `files` are all that `append` may write.
        """
        workspace = self.host.workspace
        if not os.path.isdir(workspace):
            raise SandboxError(f"the workspace {workspace} no longer exists; create it again")
        is_cacheable = not (files or ask_git)
        cached = self._plans.get((filesystem, code))
        if is_cacheable and cached and self.guards.is_current(cached[1]):
            return cached
        base = self._grants(filesystem, code)
        read = base.read
        main = None if filesystem == "none" else git.main_git_folder(workspace, base.untrusted)
        if main:
            read = tuple(sorted({*read, main}))
        if self._backend.enforcement.level == "kernel":
            ask_git = ask_git or self._ask_git
        guarded = self.guards.find(read, base.write, ask_git)
        profile = replace(
            base,
            read=read,
            write_files=_entries(files),
            hidden=_entries(guarded.hidden),
            protected=_entries(guarded.protected),
            pinned_links=tuple(guarded.links),
            sockets=_entries(guarded.sockets),
            home_files=self.home.files(guarded.hidden),
        )
        if is_cacheable:
            self._plans[filesystem, code] = profile, guarded
        return profile, guarded

    def _grants(self, filesystem: Filesystem, code: tuple[str, ...]) -> Profile:
        """The part of a profile that no call can change."""
        common, host = self.common, self.host
        read = {*common.read, *code, *(host.untrusted if filesystem != "none" else ())}
        write = host.writable if filesystem == "write" else ()
        return replace(common, read=tuple(sorted(read)), write=write)

    @functools.cached_property
    def common(self) -> Profile:
        """What every child gets."""
        host = self.host
        programs = Programs(self._backend.system_paths(), self.environment, host.untrusted)
        # A tool without the workspace still needs the interpreter, which may lie in it.
        interpreter = real_paths_within({sys.prefix, sys.base_prefix}, host.untrusted)
        profile = Profile(
            host.workspace,
            read=(*programs.read, *host.read, *package_folders("profiles"), *interpreter),
            links=tuple(sorted({**programs.links, **dict(host.links)}.items())),
            env={
                **programs.env,
                **child_environment(self.environment, self._sandbox.env),
                **self._sandbox.set_env,
                "PATH": host.search_path,
            },
            limits=self.limits,
            untrusted=host.untrusted,
        )
        with_workspace = replace(profile, read=(*profile.read, *host.untrusted))
        return replace(profile, scripts=dict(wrapper_script(with_workspace)))

    def _ask_git(self, tree: str, names: bytes, size: int) -> bytes:
        """Runs git in a reading tool's sandbox, where being in git exempts no file from hiding."""
        program = find_trusted_program("git", self.common.untrusted)
        if program is None:
            return b""
        profile, _ = self.plan("read", ask_git=lambda *_: b"")
        job = Job((program, "-C", tree, "-c", "protocol.allow=never", "cat-file", "--batch"), names)
        try:
            limits = Limits(seconds=20, kept_output=size)
            return self._backend.run(replace(profile, limits=limits), job).stdout.kept
        except SandboxError:
            return b""


def _entries(paths: Iterable[str]) -> tuple[Entry, ...]:
    entries = []
    for path in paths:
        try:
            entries.append(Entry.at(path))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise SandboxError(f"{path} cannot be hidden or protected: {error.strerror}") from None
    return tuple(entries)
