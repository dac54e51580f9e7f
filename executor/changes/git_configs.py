"""Takes the harmless settings from a call's private copies of git's config files to the real ones.

The child's text is never kept. The settings are read from it, and git itself writes them anew.
"""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Iterator, Mapping

from fumehood.executor.call import Call
from fumehood.profiles.denials import Denial
from fumehood.profiles.job import SandboxError
from fumehood.profiles.profile import Profile, within
from fumehood.profiles.programs import find_trusted_program
from fumehood.profiles.scratch import private_folder
from fumehood.workspace.guards import git, git_config, git_settings
from fumehood.workspace.paths.files import Folder
from fumehood.workspace.paths.location import relative_to

_MAX_VALUES = 500
_MAX_NAMED = 10
_LOCK_SECONDS = 2
_LARGEST_GITMODULES = 1 << 18


def keep_settings(call: Call, profile: Profile, copies: Mapping[str, bytes]) -> None:
    """A setting that is not kept fails the call, since git has told the model that it is set."""
    for path, data in copies.items():
        harmless, problem = _judged(profile.copies[path], os.fsdecode(data), _submodules(path))
        if problem:
            call.update(denials=[*call.result.denials, Denial("write", path, "observed", None)])
        try:
            if harmless:
                _apply(harmless, path, profile)
        except (OSError, ValueError, SandboxError, subprocess.SubprocessError) as error:
            problem = f"the new settings could not be kept: {error}"
        if problem:
            shown = relative_to(profile.workspace, path) or path
            status = "failed" if call.result.status == "executed" else call.result.status
            call.update(status=status, error=call.result.error or f"{shown}: {problem}")


def _submodules(config: str) -> set[tuple[str, str]]:
    """The addresses in the repository's .gitmodules, which the owner's git would take too."""
    path = os.path.join(os.path.dirname(os.path.dirname(config)), ".gitmodules")
    listed = git_config.settings(os.fsdecode(git.read_regular(path, _LARGEST_GITMODULES)))
    return {(key, value) for key, value in listed if re.fullmatch(r"submodule\..+\.url", key)}


def _judged(
    old: str, new: str, submodules: set[tuple[str, str]]
) -> tuple[dict[str, list[str]], str | None]:
    """The settings to keep, and why the others are not kept."""
    harmless, refused = git_settings.changes_between(old, new)
    before, keys = git_config.settings(old), {key for key, _ in git_config.settings(new)}
    if not (git_config.is_well_formed(new) and keys and keys.issuperset(refused)):
        return {}, "no change was kept, since the file was damaged or lost a setting that must stay"
    kept = [(key, value) for key, value in before if key not in harmless]
    kept += [(key, value) for key, values in harmless.items() for value in values]
    initialized = {each for each in submodules if each[0] not in dict(before)}
    compared = [each for each in kept if each not in initialized]
    texts = git_settings.written(before), git_settings.written(compared)
    if not git_settings.is_harmless_change(*texts, is_owners=True):
        # The other settings of a remote go with its address, so none of them is kept either.
        return {}, (
            "no change was kept, since one could redirect the user's push or fetch; the user must "
            "change remotes outside the sandbox"
        )
    if refused:
        named = ", ".join(refused[:_MAX_NAMED])
        return harmless, f"{named} was not kept, since it could make the user's git run a program"
    return harmless, None


def _apply(settings: Mapping[str, list[str]], path: str, profile: Profile) -> None:
    if len(settings) + sum(map(len, settings.values())) > _MAX_VALUES:
        raise ValueError("there are too many settings")
    root = min((root for root in profile.write if within(path, root)), key=len)
    relative = os.path.relpath(path, root)
    with Folder(root, relative) as folder, _locked(folder):
        with open(folder.open(folder.name, os.O_RDONLY), "rb") as file:
            old = file.read()
        new = _edited(old, settings, profile)
        # In place, as a new file would take the guard from each call that is running. One write
        # covers all the old text, so that the file is whole at every moment.
        descriptor = folder.open(folder.name, os.O_WRONLY)
        try:
            padded = new.ljust(len(old), b"\n")
            is_whole = os.write(descriptor, padded) == len(padded)
            os.pwrite(descriptor, b"" if is_whole else old, 0)
            os.ftruncate(descriptor, len(new if is_whole else old))
            if not is_whole:
                raise OSError("the disk is full")
        finally:
            os.close(descriptor)


def _edited(text: bytes, settings: Mapping[str, list[str]], profile: Profile) -> bytes:
    if (program := find_trusted_program("git", profile.untrusted)) is None:
        raise OSError("git is not installed outside the sandbox")
    with private_folder(profile) as folder:
        with open(file := os.path.join(folder, "config"), "wb") as copy:
            copy.write(text)
        for key, values in settings.items():
            steps = [["--replace-all", key, values[0]] if values else ["--unset-all", key]]
            for step in steps + [["--add", key, value] for value in values[1:]]:
                subprocess.run(
                    [program, "config", "--file", file, step[0], "--", *step[1:]],
                    cwd=folder,
                    env={"GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": os.devnull},
                    capture_output=True,
                    timeout=20,
                    check=bool(values),  # Another call may have removed it already.
                )
        with open(file, "rb") as copy:
            return copy.read()


@contextlib.contextmanager
def _locked(folder: Folder) -> Iterator[None]:
    """Holds git's own lock on the config file."""
    name, deadline = f"{folder.name}.lock", time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            os.close(folder.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
            break
        except FileExistsError:
            if time.monotonic() > deadline:
                raise OSError(f"{name} exists; remove it if no git is running") from None
            time.sleep(0.02)
    try:
        yield
    finally:
        os.unlink(name, dir_fd=folder.descriptor)
