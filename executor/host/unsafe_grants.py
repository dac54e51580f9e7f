"""The paths that `policy suggest` never proposes, because a hostile tool can cause any denial."""

import contextlib
import glob
import itertools
import os
import stat
import sys
from collections.abc import Iterator, Sequence

from fumehood.executor.policy.sockets import host_service
from fumehood.profiles.profile import parents, within, within_any
from fumehood.workspace.guards.secret_files import has_secret_name, holds_secret
from fumehood.workspace.guards.startup_files import is_startup_file

_SYSTEM = (
    *("/bin", "/boot", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/nix", "/opt", "/proc", "/run"),
    *("/sbin", "/snap", "/sys", "/usr", "/var"),
    *("/Applications", "/Library", "/System", "/private/etc", "/private/var"),
)
_SCRATCH = ("/dev/shm", "/var/tmp", "/private/tmp", "/private/var/folders", "/private/var/tmp")
# The only hidden folders of a home that are proposed, and only for reading.
_TOOLCHAINS = (
    *(".cargo/bin", ".cargo/registry", ".local/bin", ".local/lib", ".local/share/uv/python"),
    *(".m2/repository", ".nvm", ".pyenv", ".rbenv", ".rustup", ".sdkman", ".virtualenvs"),
)
_MAX_ENTRIES = 100_000
_SEARCHED_BYTES = 1 << 16


def objection(operation: str, path: str, ours: Sequence[str]) -> str | None:
    """Why this real path must not be proposed. `ours` are the log, the store and the caches."""
    homes = _homes()
    if any(within(home, path) for home in homes):
        return "it is or holds a whole home folder"
    if _overlaps(path, ours):
        return "it would expose fumehood's log or store"
    if _is_secret(path):
        return "it is a secret, or lies in a folder for secrets"
    for home in (home for home in homes if within(path, home)):
        relative = os.path.relpath(path, home)
        is_toolchain = operation == "read" and within_any(relative, _TOOLCHAINS)
        if relative.startswith((".", "Library", "AppData", "snap")) and not is_toolchain:
            return "programs keep logins and start-up files in this part of a home folder"
    if operation == "connect":
        service = host_service(path)
        return service and f"it seems to belong to {service}, which controls this machine"
    if os.path.dirname(os.path.dirname(path)) == os.path.dirname(path) or path in _SCRATCH:
        return "it is a whole top-level or shared folder"
    if operation == "write" and _is_system(path):
        return "it belongs to the system"
    if operation == "write" and _is_run_by_the_host(path):
        return "your own programs run or obey what is there"
    return _objection_to_contents(path)


def _homes() -> list[str]:
    others = ["/root", *glob.glob("/home/*"), *glob.glob("/Users/*")]
    return [os.path.realpath(each) for each in (os.path.expanduser("~"), *others)]


def _overlaps(path: str, others: Sequence[str]) -> bool:
    return any(within(path, other) or within(other, path) for other in others)


def _is_system(path: str) -> bool:
    is_users = within_any(path, (*_SCRATCH, os.path.realpath(os.path.expanduser("~"))))
    return within_any(path, _SYSTEM) and not is_users


def _is_run_by_the_host(path: str) -> bool:
    programs = filter(os.path.isabs, (*os.get_exec_path(), sys.prefix, sys.base_prefix))
    if _overlaps(path, [os.path.realpath(each) for each in programs]):
        return True
    return ".git" in path.split(os.sep) or is_startup_file(path.lstrip(os.sep), is_link=True)


def _is_secret(path: str) -> bool:
    if any(has_secret_name(each.lstrip(os.sep), is_folder=True) for each in parents(path)):
        return True
    if os.path.isfile(path) and b"PRIVATE KEY-----" in _start_of(path):
        return True
    return _has_secrets_name(path, os.path.isdir(path))


def _has_secrets_name(path: str, is_folder: bool) -> bool:
    name = path.lstrip(os.sep)
    if not has_secret_name(name, is_folder=is_folder):
        return False
    return not os.path.isfile(path) or holds_secret(name, _start_of(path))


def _start_of(path: str) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read(_SEARCHED_BYTES)
    return b""


def _objection_to_contents(path: str) -> str | None:
    """No secret is hidden in a granted folder, so the whole folder is searched."""
    try:
        for number, each in enumerate(itertools.chain([path], _beneath(path))):
            mode = os.lstat(each).st_mode
            if number > _MAX_ENTRIES:
                return "it is too large to search for secrets"
            if stat.S_ISSOCK(mode):
                return f"it holds the socket {each}"
            if _has_secrets_name(each, stat.S_ISDIR(mode)):
                return f"it holds the secret {each}"
            if not mode & stat.S_IROTH and _is_system(each):
                return f"the system keeps {each} private"
    except (OSError, RecursionError):
        return "it could not be searched for secrets"
    return None


def _beneath(path: str) -> Iterator[str]:
    if os.path.isdir(path) and not os.path.islink(path):
        for name in sorted(os.listdir(path)):
            yield os.path.join(path, name)
            yield from _beneath(os.path.join(path, name))
