"""Fits a call to a copy that its tool sees at the copy's own path, as it does without mounts.

A path that the host names as a whole word follows the workspace. The text of a model's line or cell
is never changed, so there the workspace's own path is refused, and the result says why.
"""

import json
import os
from dataclasses import replace

from fumehood.executor.call import Call
from fumehood.executor.planning.host_paths import HostPaths
from fumehood.executor.tools.registry import command_files
from fumehood.profiles.copies import at_its_own_path, moved
from fumehood.profiles.job import Job
from fumehood.profiles.profile import Profile, within


def in_moved_copy(
    call: Call, job: Job, profile: Profile, copy: str, host: HostPaths
) -> tuple[Job, Profile]:
    workspace = host.workspace
    trusted = {path for path in host.trusted if within(path, workspace)}
    # A tool can change any file in the copy. So what the policy has fixed runs from the workspace
    # itself: a command tool's program and scripts, and the folders on PATH for listed programs.
    is_free = call.tool.runs_model_code if call.tool else not call.is_server
    scripts = set() if is_free else trusted.intersection(command_files(job.argv, workspace))
    fixed = scripts | trusted.intersection([*profile.read, *host.search_path.split(os.pathsep)])

    def path(text: str) -> str:
        if text in fixed:
            return text
        return moved(moved(text, workspace, copy), host.given_workspace, copy)

    def word(text: str) -> str:
        whole = os.path.normpath(os.path.join(workspace, text))
        option, equals, value = text.partition("=") if text.startswith("-") else ("", "", text)
        return whole if whole in scripts else option + equals + path(value)

    env = {
        name: os.pathsep.join(map(path, value.split(os.pathsep)))
        for name, value in profile.env.items()
    }
    if call.is_builtin and "glob" in call.arguments and isinstance(job.stdin, bytes):
        request = json.loads(job.stdin)
        glob = request["arguments"]["glob"]
        request["arguments"]["glob"] = glob and path(glob)
        job = replace(job, stdin=json.dumps(request).encode())
    if not job.module:  # That is our own code, whose other paths are relative already.
        is_line = call.tool and call.tool.shell_argument
        words = [*map(word, job.argv[:-1]), job.argv[-1] if is_line else word(job.argv[-1])]
        job = replace(job, argv=tuple(words))
    real = {os.path.realpath(each) for each in fixed if os.path.exists(each)}
    return job, at_its_own_path(replace(profile, env=env), copy, real)
