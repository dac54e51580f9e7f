"""Runs the unpacker in a sandbox that sees one source, and can write one folder."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from fumehood.executor.images.inside.layers import ImageError
from fumehood.executor.images.inside.unpack import SOURCE, WORK
from fumehood.profiles import forks
from fumehood.profiles.interpreter import library_folders, module_command, package_folders
from fumehood.profiles.linux import system
from fumehood.profiles.linux.bubblewrap.bwrap import why_unusable
from fumehood.profiles.profile import outermost
from fumehood.profiles.programs import find_trusted_program
from fumehood.profiles.scratch import remove_tree


def unpack(source: str, work: str, request: dict[str, Any], untrusted: Sequence[str]) -> Any:
    """The unpacker's answer."""
    reason = why_unusable(untrusted)
    if reason:
        raise ImageError(reason)
    python = module_command("fumehood.executor.images.inside.unpack")
    command = [str(find_trusted_program("bwrap", untrusted)), "--unshare-all", "--unshare-user"]
    command += ["--die-with-parent", "--new-session", "--uid", "0", "--gid", "0"]
    command += ["--cap-drop", "ALL", "--cap-add", "CAP_DAC_OVERRIDE", "--dev", "/dev"]
    code = [os.path.realpath(sys.base_prefix), *library_folders(), *package_folders("executor")]
    for path in outermost([*system.system_paths(), *code]):
        command += ["--ro-bind-try", path, path]
    command += ["--ro-bind", source, SOURCE, "--bind", work, WORK, "--remount-ro", "/"]
    request = {**request, "libraries": library_folders(), "has_owners": False}
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with forks.no_fork:
        process = subprocess.Popen([*command, *python], env={}, **pipes)
    answer, said = process.communicate(json.dumps(request).encode())
    if process.returncode:
        raise ImageError(f"the unpacker failed: {said.decode(errors='replace').strip()}")
    answer = json.loads(answer)
    if "error" in answer:
        raise ImageError(answer["error"])
    return answer


def remove(folder: str, untrusted: Sequence[str]) -> None:
    remove_tree(folder)


def owners_suffix() -> str:
    return ""
