"""Reads the host's arguments to `Supervisor.exec` and `spawn`."""

import io
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import IO, Any

from fumehood.executor.errors import ConfigurationError, require
from fumehood.executor.formats.proposal import Proposal
from fumehood.executor.planning.host_paths import granted_outside
from fumehood.executor.policy.document import SandboxSettings
from fumehood.executor.policy.sandbox import check_sandbox, limits_of
from fumehood.executor.running.runner import Runner
from fumehood.executor.tools.templates import unfit_for_argv
from fumehood.profiles.copies import moved
from fumehood.profiles.job import Job, Stdio
from fumehood.workspace.paths.location import LONGEST_PATH, locate

AnyPath = str | os.PathLike[str]
Stdin = str | bytes | IO[Any] | None


def path_text(name: str, path: AnyPath) -> str:
    text = _word(name, path)
    if len(text) > LONGEST_PATH:
        raise ConfigurationError(f"{name} is longer than {LONGEST_PATH} characters")
    return text


def _word(name: str, word: AnyPath) -> str:
    require(name, word, str | bytes | os.PathLike, "a string or a path")
    text = os.fsdecode(word)
    if "\0" in text:
        raise ConfigurationError(f"{name} holds a NUL character")
    return text


def command_job(
    argv: Sequence[AnyPath], stdin: Stdin, stream: bool, cwd: AnyPath | None, workspace: str
) -> Job:
    if isinstance(argv, str | bytes) or not isinstance(argv, Iterable):
        raise ConfigurationError(
            "exec takes a list of arguments; for a shell command, use ['sh', '-c', command]"
        )
    words = tuple(_word("exec: an argument", word) for word in argv)
    if not words or not words[0]:
        raise ConfigurationError("exec needs a program to run")
    if problem := next(filter(None, map(unfit_for_argv, words)), None):
        raise ConfigurationError(f"exec: an argument {problem}")
    source = _input(stdin)
    stdio: Stdio = "inherited" if stream else "captured"
    if stream and source == 0 and os.isatty(0) and os.isatty(1):
        stdio = "terminal"
    return Job(words, source, stdio=stdio, folder=_folder(cwd, workspace))


def placed(
    job: Job, runner: Runner, cwd: AnyPath | None, user: str | int | None, tmp: object
) -> Job:
    """The job with its working folder and its user. In an image, that folder may be anywhere."""
    require("exec: user", user, str | int | None, "a user's name or number")
    root, host = runner.plans.root, runner.planner.host
    if root is None:
        if user is not None:
            raise ConfigurationError("exec: user needs an image; set sandbox.image")
        return replace(job, folder=_folder(cwd, host.workspace))
    name = None if user is None else str(user)
    if name is not None and not re.fullmatch(r"[^:\s\0]+(:[^:\s\0]+)?", name):
        raise ConfigurationError(f"exec: user {name!r} must be NAME or UID, perhaps with :GROUP")
    if name and not {*name.split(":")} <= {"root", "0"}:
        if not root.has_users:
            raise ConfigurationError(
                f"exec: user {name} needs subordinate ids, and this machine gives you none; "
                "install uidmap, and have a range of 65536 ids in /etc/subuid and /etc/subgid"
            )
        if host.write or host.live or tmp:
            raise ConfigurationError(
                f"exec: user {name} could leave files that you cannot remove in a folder of "
                "yours; do not use it with write, live or tmp"
            )
    folder = "" if cwd is None else path_text("exec: cwd", cwd)
    return replace(job, folder=moved(folder, host.workspace, root.workdir), user=name)


def as_proposal(tool: str, job: Job, changed: Mapping[str, Any], action: str | None) -> Proposal:
    """The command as the log shows it. Variables' values are left out, as they may be secrets."""
    require(f"{tool}: action", action, str | None, "a string")
    noted = {
        "action": action,
        "env": sorted(changed["env"]),
        "read": changed["read"],
        "cwd": job.folder,
        "user": job.user,
        "argv": [*job.argv],
    }
    return Proposal(tool, {name: value for name, value in noted.items() if value})


def _folder(cwd: AnyPath | None, workspace: str) -> str:
    if cwd is None:
        return ""
    path = path_text("exec: cwd", cwd)
    location = locate(workspace, path)
    if location.relative is None or location.kind != "folder":
        raise ConfigurationError(f"exec: cwd {path} is not a folder of the workspace {workspace}")
    return "" if location.relative == "." else location.relative


def overrides(
    runner: Runner,
    sandbox: SandboxSettings,
    stream: bool,
    env: Mapping[str, str] | None,
    read: Iterable[AnyPath],
    tmp: AnyPath | None,
    **limits: Any,
) -> dict[str, Any]:
    """The arguments for `Profile.overridden`."""
    given = {name: value for name, value in limits.items() if value is not None}
    sandbox = replace(sandbox, **given)
    env = env or {}
    require("exec: env", env, Mapping, "a dict of strings")
    require("exec: read", read, list | tuple, "a list of paths")
    require("exec: timeout", sandbox.timeout, int | float | None, "a number of seconds")
    for name, value in env.items():
        is_text = isinstance(name, str) and isinstance(value, str)
        if not is_text or "=" in name or unfit_for_argv(name + value):
            raise ConfigurationError(f"exec: env cannot set {name!r} to that value")
    try:
        check_sandbox(sandbox, "exec: {}".format, limits)
    except ValueError as error:
        raise ConfigurationError(str(error)) from None
    if tmp is not None and not runner.backend.has_mounts:
        raise ConfigurationError("exec: tmp needs bubblewrap, since no other backend has mounts")
    host = runner.planner.host
    return {
        "limits": limits_of(sandbox, streaming=stream),
        "env": dict(env),
        "read": [granted_outside("read", path_text("exec: read", path), host) for path in read],
        "tmp": tmp and granted_outside("tmp", path_text("exec: tmp", tmp), host),
    }


def _input(stdin: Stdin) -> bytes | int:
    """The bytes, or a descriptor to copy them from."""
    if stdin is not None and not isinstance(stdin, str | bytes | bytearray):
        try:
            return stdin.fileno()
        except io.UnsupportedOperation:  # The file is in memory.
            stdin = stdin.read()
        except (AttributeError, ValueError):
            raise ConfigurationError("exec: stdin must be text, bytes or an open file") from None
    return stdin.encode(errors="surrogateescape") if isinstance(stdin, str) else bytes(stdin or b"")
