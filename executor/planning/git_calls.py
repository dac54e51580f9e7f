"""What a call that runs git needs, so that git works as it does outside the sandbox."""

import os
import re
import shlex
from collections.abc import Iterator

from fumehood.profiles.denials import Denial
from fumehood.profiles.interpreter import module_command
from fumehood.profiles.job import Job, Outcome
from fumehood.profiles.profile import Profile, within_any
from fumehood.profiles.programs import find_trusted_program
from fumehood.workspace.guards import git

# Git says these of one file, goes on with the rest, and may then exit with 0.
_WENT_ON = (
    rb"(?m)^(?:error|warning|fatal): (?:unable to (?:create|rmdir|unlink)|cannot create directory"
    rb"|could not (?:write|lock) config file)"
    rb".*(?:Read-only file system|resource busy|not permitted)"
)
_LARGEST_CONFIG = 1 << 18
_MAX_CONFIGS = 50
_PARTIAL_TREE = "fumehood.profiles.linux.inside.partial_tree"


def was_stopped(job: Job, outcome: Outcome) -> bool:
    """Whether git says that the sandbox kept it from a part of its work."""
    # A function's output, or what `cat` prints of an old log, says nothing about this call.
    said = outcome.stderr.tail + b"\n" + (outcome.stdout.tail if "git " in job.argv[-1] else b"")
    return not job.wants_reply and bool(re.search(_WENT_ON, said))


def repository_out_of_reach(outcome: Outcome, profile: Profile) -> Iterator[Denial]:
    """Git says only that it found no repository, so this names the one that it could not read."""
    if b"not a git repository" in outcome.stdout.tail + outcome.stderr.tail:
        dot_git = next(git.repositories_above(os.path.join(profile.workspace, ".")), None)
        folder = dot_git and os.path.realpath(git.folder_behind(dot_git))
        if folder and profile.access(folder) == "none" and os.path.exists(f"{folder}/HEAD"):
            can_help = outcome.enforcement.backend != "landlock"
            remedy = f"--read {shlex.quote(folder)}" if can_help else None
            yield Denial("read", folder, "inferred", remedy)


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
