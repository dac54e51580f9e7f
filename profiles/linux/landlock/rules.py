"""Turns a profile into what Landlock allows, or refuses it. Pure, but for `system_paths`."""

import glob
import shlex
from typing import NamedTuple

from fumehood.profiles.job import SandboxError
from fumehood.profiles.linux import system
from fumehood.profiles.profile import Profile, outermost, within, within_any

# No stand-ins can be mounted, so tools read the host's own. Some programs stop at a file that is
# there and cannot be read, so the start-up files of shells are here too.
_CONFIGURATION = (
    *("gai.conf", "group", "host.conf", "hosts", "nsswitch.conf", "passwd"),
    *("bash.bashrc", "bashrc", "inputrc", "profile", "profile.d", "zsh", "zshenv"),
)
# Programs read their own folder in /proc, and a rule cannot name a process that is yet to start.
_KERNEL = ("/proc", "/sys/devices/system/cpu")


class Rules(NamedTuple):
    readable: list[str]
    # The hidden paths beneath readable ones.
    hidden: list[str]
    writable: list[str]


def system_paths() -> list[str]:
    found = (path for name in _CONFIGURATION for path in glob.glob(f"/etc/{name}"))
    return [*system.system_paths(), *found]


def landlock_rules(profile: Profile) -> Rules:
    """Raises SandboxError if Landlock cannot enforce the profile."""
    if profile.stand_ins or profile.additions:
        raise SandboxError("this backend cannot mount what the profile asks for")
    if profile.scripts:
        raise SandboxError(
            "Landlock cannot show git a repository of which the workspace is only a part; remove "
            "its .git from sandbox.read and sandbox.write, or use the whole repository as the "
            "workspace, or use bubblewrap"
        )
    hidden = [entry.path for entry in profile.hidden]
    if profile.access(profile.workspace) == "none":  # It may lie beneath a granted folder.
        hidden.append(profile.workspace)
    protected = [entry.path for entry in profile.protected]
    for path in (*hidden, *protected, *profile.pinned_links):
        if folder := next((each for each in profile.write if within(path, each)), None):
            raise SandboxError(_cannot_guard(path, folder, profile))
    files = [entry.path for entry in profile.write_files if profile.access(entry.path) == "write"]
    own = [path for path in (profile.home, profile.cache) if path]
    read = [path for path in profile.read if not within_any(path, profile.write)]
    outer = outermost(read)
    covered = [path for path in hidden if within_any(path, outer)]
    # A grant inside a hidden folder counts only if that folder is a workspace.
    inner = [path for path in read if within_any(path, covered) and not _is_secret(path, profile)]
    return Rules([*outer, *inner, *_KERNEL], covered, [*profile.write, *files, *own])


def described(rules: Rules) -> str:
    """One rule a line."""
    rows = [("read", path) for path in rules.readable] + [("except", path) for path in rules.hidden]
    rows += [("write", path) for path in rules.writable]
    lines = [f"  {right:6} {shlex.quote(path)}" for right, path in rows]
    return "\n".join(["landlock", *lines, "  write  a private HOME, TMPDIR and /dev/shm"])


def _is_secret(path: str, profile: Profile) -> bool:
    return any(within(path, e.path) and e.path != profile.origin for e in profile.hidden)


def _cannot_guard(path: str, folder: str, profile: Profile) -> str:
    remedy = (
        f"remove {folder} from sandbox.write, or grant only a subfolder with no hidden or "
        "protected file"
    )
    if within(folder, profile.workspace):
        remedy = "remove sandbox.live, so that tools work in a private copy"
    return (
        f"Landlock cannot hide or protect {path}, because tools may write the folder {folder} "
        f"that holds it; {remedy}, or use bubblewrap"
    )
