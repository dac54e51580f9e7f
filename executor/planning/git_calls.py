"""What a call that runs git needs, so that git works as it does outside the sandbox.

Only a guess from the command's words says that a call runs git. No guard depends on that guess.
"""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from fumehood.executor.common.shell_state import ShellState
from fumehood.profiles.denials import Denial
from fumehood.profiles.interpreter import module_command
from fumehood.profiles.job import Job, Outcome
from fumehood.profiles.profile import Profile, within_any
from fumehood.profiles.programs import find_trusted_program
from fumehood.workspace.guards import git
from fumehood.workspace.paths.location import relative_to

_GIT = r"(?<![\w.-])git(?=\s)"
_CHANGES_FILES = (
    r"\s(?:am|checkout|cherry-pick|merge|pull|rebase|reset|restore|revert|stash|switch)\b"
)
# Git says these of one file, goes on with the rest, and may then exit with 0.
_WENT_ON = (
    rb"(?m)^(?:error|warning|fatal): (?:unable to (?:create|rmdir|unlink)|cannot create directory"
    rb"|could not (?:write|lock) config file)"
    rb".*(?:Read-only file system|resource busy|not permitted)"
)
_LARGEST_INDEX, _LARGEST_CONFIG = 256 << 20, 1 << 18
_MAX_CONFIGS = 50
_PARTIAL_TREE = "fumehood.profiles.linux.inside.partial_tree"


def runs_git(job: Job) -> bool:
    return not job.wants_reply and bool(re.search(_GIT, " ".join(job.argv)))


def may_stop_halfway(job: Job, profile: Profile) -> bool:
    """Whether git may have to change a guarded file, among others that it can change."""
    if not (runs_git(job) and re.search(_CHANGES_FILES, " ".join(job.argv))):
        return False
    paths = (entry.path for entry in (*profile.hidden, *profile.protected))
    names = (relative_to(profile.workspace, path) or ".git" for path in paths)
    if not (guarded := [name for name in names if ".git" not in name.split("/")]):
        return False
    index = git.read_regular(os.path.join(profile.workspace, ".git", "index"), _LARGEST_INDEX)
    # Version 4 does not spell its paths out.
    return index[4:8] == b"\0\0\0\4" or any(os.fsencode(name) in index for name in guarded)


def apart_from_the_shell(
    job: Job, profile: Profile, state: ShellState
) -> tuple[Job, Profile] | None:
    """The line in a sandbox of its own, where it can be staged. None if it may need more of the
    persistent sandbox than its folder and variables."""
    line, folder = job.argv[-1], relative_to(profile.workspace, state.folder or profile.workspace)
    is_plain = not re.search(r"[;|<>$`\n&]|(?<!\w)~|/tmp|/run/", line.replace("&&", ""))
    is_git_alone = is_plain and all(part.split()[:1] == ["git"] for part in line.split("&&"))
    if folder is None or not is_git_alone:
        return None
    env = state.applied_to(profile.env)
    return replace(job, folder=folder), replace(profile, persistent=False, env=env)


def was_stopped(job: Job, outcome: Outcome) -> bool:
    """Whether git says that the sandbox kept it from a part of its work."""
    said = outcome.stdout.tail + b"\n" + outcome.stderr.tail
    return runs_git(job) and bool(re.search(_WENT_ON, said))


def repository_out_of_reach(outcome: Outcome, profile: Profile) -> Iterator[Denial]:
    """Git says only that it found no repository, so this names the one that it could not read."""
    if b"not a git repository" in outcome.stdout.tail + outcome.stderr.tail:
        dot_git = next(git.repositories_above(os.path.join(profile.workspace, ".")), None)
        folder = dot_git and os.path.realpath(git.folder_behind(dot_git))
        if folder and profile.access(folder) == "none" and os.path.exists(f"{folder}/HEAD"):
            yield Denial("read", folder, "inferred", f"--read {shlex.quote(folder)}")


def config_copies(profile: Profile, read_only: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """The config files to show as private copies. The host's `read_only` ones stay as they are."""
    paths = [entry.path for entry in profile.protected if entry.path.endswith("/config")]
    for path in sorted(paths, key=len)[:_MAX_CONFIGS]:
        if path not in read_only and os.path.exists(os.path.join(os.path.dirname(path), "HEAD")):
            # The inode is checked, as a concurrent child could swap in a link to a secret.
            inode = next(entry.inode for entry in profile.protected if entry.path == path)
            if 0 < len(data := git.read_regular(path, _LARGEST_CONFIG, inode)) < _LARGEST_CONFIG:
                yield path, os.fsdecode(data)


def wrapper_script(profile: Profile) -> Iterator[tuple[str, str]]:
    """Where git sees a repository but only a part of its files, it takes the rest for deleted."""
    dot_git = next(git.repositories_above(profile.workspace), None)
    if dot_git and os.path.isdir(dot_git) and within_any(dot_git, profile.read):
        top, program = os.path.dirname(dot_git), find_trusted_program("git", profile.untrusted)
        if program and not within_any(top, profile.read):
            command = [*module_command(_PARTIAL_TREE), program, top, profile.workspace]
            yield "git", f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'
