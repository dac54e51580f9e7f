"""Builds each call's profile from the tool's permissions and the workspace as it is now."""

import os
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from fumehood.executor.policy.document import Sandbox
from fumehood.executor.policy.sandbox import limits_of
from fumehood.executor.running.git_calls import wrapper_script
from fumehood.executor.running.guards import Guarded, Guards
from fumehood.executor.running.home import Home
from fumehood.executor.running.host_paths import HostPaths
from fumehood.executor.running.sparing import AskGit
from fumehood.executor.tools.tool import Filesystem
from fumehood.profiles.backend import Backend
from fumehood.profiles.environment import child_environment
from fumehood.profiles.interpreter import package_folders
from fumehood.profiles.job import Job, SandboxError
from fumehood.profiles.profile import Entry, Limits, Profile
from fumehood.profiles.programs import Programs, find_trusted_program
from fumehood.workspace import git
from fumehood.workspace.survey import real_paths_within


class Planner:
    """Holds what all of one supervisor's profiles share."""

    def __init__(
        self, host: HostPaths, sandbox: Sandbox, backend: Backend, environment: Mapping[str, str]
    ) -> None:
        self.host, self.guards = host, Guards(host, sandbox, environment)
        self.home = Home(host, environment)
        self.limits = limits_of(sandbox, streaming=False)
        self._sandbox, self._backend = sandbox, backend
        self.environment = {**environment, "PATH": host.search_path}
        self._programs: Programs | None = None
        self._latest: dict[tuple[object, ...], tuple[Profile, Guarded]] = {}
        self._bases: dict[tuple[object, ...], Profile] = {}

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
        if not os.path.isdir(workspace := self.host.workspace):
            raise SandboxError(f"the workspace {workspace} no longer exists; create it again")
        key, is_usual = (filesystem, code), not (files or ask_git)
        if is_usual and (latest := self._latest.get(key)) and self.guards.is_current(latest[1]):
            return latest
        base = self._base(filesystem, code)
        read = base.read
        if filesystem != "none" and (main := git.main_git_folder(workspace, base.untrusted)):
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
        if is_usual:
            self._latest[key] = profile, guarded
        return profile, guarded

    def _base(self, filesystem: Filesystem, code: tuple[str, ...]) -> Profile:
        """What no call can change: the grants."""
        if (filesystem, code) not in self._bases:
            host, system = self.host, self._backend.system_paths
            programs = self._programs or Programs(system(), self.environment, host.untrusted)
            self._programs = programs
            read = [*programs.read, *host.read, *package_folders("profiles"), *code]
            # A tool without the workspace still needs the interpreter, which may lie in it.
            read += real_paths_within({sys.prefix, sys.base_prefix}, host.untrusted)
            read += host.untrusted if filesystem != "none" else ()
            base = Profile(
                host.workspace,
                read=tuple(sorted(set(read))),
                write=host.writable if filesystem == "write" else (),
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
            scripts = dict(wrapper_script(base)) if self._backend.can_mount else {}
            self._bases[filesystem, code] = replace(base, scripts=scripts)
        return self._bases[filesystem, code]

    def _ask_git(self, tree: str, names: bytes, size: int) -> bytes:
        """In a reading tool's sandbox, with nothing spared on git's word."""
        if (program := find_trusted_program("git", self.host.untrusted)) is None:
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
            raise SandboxError(f"{path} cannot be guarded: {error.strerror}") from None
    return tuple(entries)
