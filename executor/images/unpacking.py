"""Runs the unpacker in a sandbox that sees one source, and can write one folder.

A tool's sandbox would not do, since the unpacker gives files to the image's other users.
"""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fumehood.executor.images.inside.layers import ImageError
from fumehood.executor.images.inside.unpack import SOURCE, WORK
from fumehood.profiles import forks
from fumehood.profiles.interpreter import library_folders, module_command, package_folders
from fumehood.profiles.job import SandboxError
from fumehood.profiles.linux import ids, system
from fumehood.profiles.linux.bubblewrap.bwrap import why_unusable
from fumehood.profiles.profile import outermost
from fumehood.profiles.programs import find_trusted_program, system_program
from fumehood.profiles.scratch import remove_tree

_CAPABILITIES = ("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID")
# Root's sandbox keeps the host's ordinary ids as they are, so that it can read any folder.
_AFTER_HOSTS_IDS = 1 << 16


def unpack(source: str, work: str, request: dict[str, Any], untrusted: Sequence[str]) -> Any:
    """The unpacker's answer. Raises ImageError."""
    first_id = ids.subordinate_ids() and (_AFTER_HOSTS_IDS if os.getuid() == 0 else 1)
    request = {**request, "libraries": library_folders(), "first_id": first_id}
    mounts = ["--ro-bind", source, SOURCE, "--bind", work, WORK]
    command = module_command("fumehood.executor.images.inside.unpack")
    answer = json.loads(_run(command, mounts, json.dumps(request), untrusted))
    if "error" in answer:
        raise ImageError(answer["error"])
    return answer


def remove(folder: str, untrusted: Sequence[str]) -> None:
    """Removes a folder that may hold files of the image's other users."""
    remove_tree(folder)
    if os.path.exists(folder):
        with contextlib.suppress(ImageError):  # rm fails at the mount point itself.
            _run([system_program("rm"), "-rf", WORK], ["--bind", folder, WORK], "", untrusted)
        remove_tree(folder)


def owners_suffix() -> str:
    """An unpacked image fits only the subordinate ids for which it was unpacked."""
    return "".join(f"-{first}" for first in ids.subordinate_ids() or ())


def _run(command: Sequence[str], mounts: list[str], stdin: str, untrusted: Sequence[str]) -> str:
    if reason := why_unusable(untrusted):
        raise ImageError(f"it needs bubblewrap and user namespaces, but {reason}")
    argv = [str(find_trusted_program("bwrap", untrusted)), "--unshare-all", "--unshare-user"]
    argv += ["--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    argv += [word for name in _CAPABILITIES for word in ("--cap-add", name)]
    code = [os.path.realpath(sys.base_prefix), *library_folders(), *package_folders("executor")]
    for path in outermost([*system.system_paths(), *code]):
        argv += ["--ro-bind-try", path, path]
    argv += [*mounts, "--remount-ro", "/"]
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with contextlib.ExitStack() as cleanup:
        (waiting, go), (info, telling) = forks.private_pipe(), forks.private_pipe()
        cleanup.callback(forks.close, waiting, go, info, telling)
        passed = waiting.fileno(), telling.fileno()
        argv += ["--userns-block-fd", str(passed[0]), "--info-fd", str(passed[1]), "--", *command]
        with forks.no_fork:
            process = subprocess.Popen(argv, env={}, pass_fds=passed, errors="replace", **pipes)
        cleanup.enter_context(process)
        cleanup.callback(forks.close, go)
        cleanup.callback(process.kill)
        forks.close(telling)
        if said := info.readall():
            _map_ids(json.loads(said)["child-pid"])
        forks.close(go)
        answer, complaint = process.communicate(stdin)
    if process.returncode:
        raise ImageError(f"the unpacker failed: {complaint.strip()}")
    return str(answer)


def _map_ids(pid: int) -> None:
    firsts = ids.subordinate_ids()
    if firsts and os.getuid() == 0:
        for kind, first in zip(("uid", "gid"), firsts, strict=True):
            ranges = f"0 0 {_AFTER_HOSTS_IDS}\n{_AFTER_HOSTS_IDS} {first} {ids.OTHER_USERS}"
            Path(f"/proc/{pid}/{kind}_map").write_text(ranges)
        return
    try:
        ids.map_ids(pid)
    except SandboxError as error:
        raise ImageError(str(error)) from None
