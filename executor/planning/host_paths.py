"""The host's side of the boundary: the places that it grants, and the files that it trusts.

All of it is settled when a supervisor starts, before any of its children has run.
"""

import contextlib
import os
import shutil
import stat
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence

from fumehood.executor.errors import ConfigurationError
from fumehood.executor.policy.document import SandboxSettings
from fumehood.executor.policy.sockets import danger_of, split_variable
from fumehood.executor.tools.functions import local_modules
from fumehood.profiles.interpreter import library_folders, package_folders
from fumehood.profiles.profile import within, within_any
from fumehood.profiles.programs import UntrustedLinkError, resolve
from fumehood.profiles.values import Value
from fumehood.workspace.paths.spelling import real_path

_OUR_PACKAGES = (
    "adapters",
    "audit",
    "cli",
    "executor",
    "labs",
    "language",
    "profiles",
    "workspace",
)
# A grant on these would cover the sandbox's own, or hand over the kernel's settings.
_KERNEL_FOLDERS = ("/dev", "/proc", "/sys")
# Clients such as psql look for a socket here, although it is a link to another folder.
_USUAL_SOCKET_LINK = "/var/run"


class HostSocket(Value):
    """One unix socket that the policy grants."""

    # As the policy spells it.
    entry: str
    # Free of links.
    path: str
    # What a client needs in order to find it under the policy's spelling.
    links: Mapping[str, str]
    variables: Mapping[str, str]


class HostPaths(Value):
    """Every path is absolute, and all but `given_workspace` and `trusted` are free of links."""

    workspace: str
    # As the host spelled it, links and all.
    given_workspace: str
    read: tuple[str, ...]
    write: tuple[str, ...]
    # Those of the workspace that tools change in place, and not in the private copy.
    live: tuple[str, ...]
    links: tuple[tuple[str, str], ...]
    # What the host will run or believe later: code, the interpreter and the policy.
    trusted: tuple[str, ...]
    audit_files: tuple[str, ...]
    # The child's PATH, and where each program that the policy fixes was found on it.
    search_path: str
    programs: Mapping[str, str]
    sockets: tuple[HostSocket, ...] = ()

    @property
    def writable(self) -> tuple[str, ...]:
        """What a writing call may change. A `read` grant on the workspace takes it away."""
        return self.write if self.workspace in self.read else self.untrusted

    def is_protected(self, path: str) -> bool:
        """Among the grants, the most specific decides."""
        grants = [each for each in (*self.writable, *self.read) if within(path, each)]
        return within_any(path, self.trusted) or max(grants, key=len) not in self.writable

    @property
    def untrusted(self) -> tuple[str, ...]:
        return (self.workspace, *self.write)


def resolve_host_paths(
    given: str,
    sandbox: SandboxSettings,
    audit_files: Sequence[str],
    sources: Iterable[str],
    programs: Iterable[str],
    listed: Sequence[str] | None,
) -> HostPaths:
    """Tools start `programs` by name, and the terminal's rules trust the names in `listed`."""
    workspace = resolve_workspace(given)
    writable = [workspace, *map(real_path, sandbox.write)]
    links: dict[str, str] = {}
    read = [granted_path("read", path, writable, links) for path in sandbox.read]
    write = [granted_path("write", path, writable, links) for path in sandbox.write]
    live = [_live(workspace, path, writable) for path in sandbox.live]
    write += live
    for path in audit_files:
        ours = out_of_reach("audit log", path, writable)
        for granted in (workspace, *read, *write):
            if granted != ours and within(granted, ours):
                raise ConfigurationError(f"{granted} lies in the audit log's store; leave it out")
    sockets = [host_socket(entry, writable, audit_files) for entry in sandbox.sockets]
    for each in sockets:
        if danger := danger_of(each.entry, each.path):
            warnings.warn(danger, RuntimeWarning, stacklevel=4)
    with contextlib.suppress(UntrustedLinkError):  # A virtual environment records this spelling.
        links.update(resolve(os.path.abspath(given), writable)[1])
    folders = sandbox.set_env.get("PATH", os.environ.get("PATH", os.defpath))
    search_path, on_path = _search_path(folders, listed, writable)
    # Found now, so that no file that a tool writes later can take a program's place.
    found = {name: shutil.which(name, path=search_path) for name in programs if os.name == "posix"}
    fixed = {name: path for name, path in found.items() if path and os.path.isabs(path)}
    named = dict.fromkeys([*sources, *_host_code(), *on_path, *fixed.values()])
    trusted = {path: real_path(path) for path in named}
    trusted |= {real: real for real in trusted.values()}  # A model's path is resolved too.
    return HostPaths(
        workspace,
        os.path.abspath(given),
        tuple(path for path in read if path not in write),
        tuple(path for path in dict.fromkeys(write) if path != workspace),
        tuple(dict.fromkeys(live)),
        tuple(links.items()),
        tuple(
            path
            for path, real in trusted.items()
            if within_any(path, writable) or within_any(real, writable)
        ),
        tuple(map(real_path, audit_files)),
        search_path,
        fixed,
        tuple(sockets),
    )


def host_socket(entry: str, writable: Sequence[str], audit_files: Iterable[str]) -> HostSocket:
    """Raises ConfigurationError."""
    name, path = split_variable(entry)
    variables = {}
    if name:
        value = os.environ.get(name, "")
        if not os.path.isabs(value):  # The value is not shown, since it could be a secret.
            problem = "does not hold an absolute path" if value else "is not set"
            raise ConfigurationError(f"socket {entry}: the variable {name} {problem}")
        path = value + path
        if name not in ("HOME", "TMPDIR"):  # Each sandbox has its own.
            variables[name] = value
    links: dict[str, str] = {}
    real = _resolved("socket", path, writable, links)
    out_of_reach("socket", real, writable)
    if within(real, real_path(_USUAL_SOCKET_LINK)):
        _resolved("socket", _USUAL_SOCKET_LINK, writable, links)
    if within_any(real, map(real_path, audit_files)):
        raise ConfigurationError(f"socket {path} is fumehood's own, and no tool may reach it")
    if not os.path.exists(real):
        raise ConfigurationError(f"socket {path} does not exist; start its server first")
    if not is_socket(real):
        raise ConfigurationError(f"socket {path} is not a socket; name the socket's own file")
    return HostSocket(entry, real, links, variables)


def is_socket(path: str) -> bool:
    """False for a path that goes through a link."""
    try:
        return stat.S_ISSOCK(os.lstat(path).st_mode) and os.path.realpath(path) == path
    except OSError:
        return False


def _live(workspace: str, path: str, writable: Sequence[str]) -> str:
    real = granted_path("live", os.path.join(workspace, path), writable, {})
    if not within(real, workspace):
        raise ConfigurationError(f"live path {path} is outside the workspace; grant it with write")
    return real


def _search_path(
    path: str, listed: Sequence[str] | None, writable: Sequence[str]
) -> tuple[str, list[str]]:
    """The child's PATH, and what to protect so that a listed name cannot run a tool's file."""
    if listed is None:
        return path, []
    folders = []
    for folder in filter(os.path.isabs, path.split(os.pathsep)):
        with contextlib.suppress(UntrustedLinkError):
            real = resolve(folder, writable)[0]
            # A folder that does not exist, or that is writable as a whole, cannot be protected.
            if os.path.isdir(real) and real not in writable:
                folders.append(folder)
    path = os.pathsep.join(folders)
    programs = (shutil.which(name, path=path) for name in listed if "/" not in name)
    return path, [*folders, *filter(None, programs)]


def granted_outside(kind: str, path: str, host: HostPaths) -> str:
    """A path that the host grants to one command of its own."""
    real = granted_path(kind, os.path.abspath(path), host.untrusted, {})
    if within_any(real, host.untrusted):
        raise ConfigurationError(
            f"{kind} path {path} lies where tools can write already; leave it out"
        )
    return real


def resolve_workspace(given: str) -> str:
    real = real_path(given)
    if not os.path.isdir(real) or not given:
        problem = "is not a folder" if os.path.exists(given) else "does not exist"
        raise ConfigurationError(
            f"workspace {given or repr(given)} {problem}; name a folder that exists"
        )
    if within(real_path(os.path.expanduser("~")), real):
        raise ConfigurationError(
            f"workspace {real} is or holds your home folder; choose a project's folder instead"
        )
    if _is_system_folder(real):
        raise ConfigurationError(f"workspace {real} is a system folder; choose another folder")
    return real


def _is_system_folder(path: str) -> bool:
    if path == os.path.dirname(path):  # The root, or a drive's.
        return True
    return within_any(path, _KERNEL_FOLDERS) and not path.startswith("/dev/shm/")


def granted_path(kind: str, path: str, writable: Sequence[str], links: dict[str, str]) -> str:
    real = _resolved(f"{kind} path", path, writable, links)
    if not os.path.exists(real):
        raise ConfigurationError(
            f"{kind} path {path} does not exist; create it, or do not grant it"
        )
    if _is_system_folder(real):
        raise ConfigurationError(f"{kind} path {path} cannot be granted; name a narrower one")
    return real


def _resolved(what: str, path: str, writable: Sequence[str], links: dict[str, str]) -> str:
    try:
        real, found = resolve(path, writable)
    except UntrustedLinkError as error:
        raise ConfigurationError(
            f"{what} {path} goes through {error}, a link that a tool could have written; "
            "name its target instead"
        ) from None
    links.update(found)
    return real_path(real)


def out_of_reach(what: str, path: str, writable: Sequence[str]) -> str:
    """The real path of something that no tool may change."""
    real = _resolved(what, path, writable, {})
    if within_any(real, writable):
        raise ConfigurationError(
            f"{what} {path} lies where tools can write; keep it outside the workspace "
            "and the writable paths"
        )
    return real


def _host_code() -> list[str]:
    files = [os.path.abspath(str(module.__file__)) for module in local_modules()]
    # Python prefers a cached .pyc to its source.
    caches = [os.path.join(os.path.dirname(file), "__pycache__") for file in files]
    interpreter = [sys.prefix, sys.base_prefix, *library_folders()]
    ours = package_folders(*_OUR_PACKAGES, "__init__.py", "__main__.py", "__pycache__")
    return [*files, *caches, *interpreter, *ours]
