"""Fits a call's job and profile to an image: its programs and its variables, and not the host's."""

import functools
import os
from dataclasses import replace

from fumehood.executor.call import Call
from fumehood.executor.images.roots import Root
from fumehood.executor.planning.host_paths import HostPaths
from fumehood.executor.planning.jobs import CELLS, persistent_code
from fumehood.executor.planning.planner import Planner
from fumehood.executor.tools.tool import Command, PythonCode
from fumehood.profiles import profile as profiles
from fumehood.profiles.copies import moved
from fumehood.profiles.environment import child_environment
from fumehood.profiles.job import Job
from fumehood.profiles.linux.bubblewrap.root_server import Overlay
from fumehood.profiles.linux.system import SCRIPTS
from fumehood.profiles.profile import Profile

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# The other usual variables name the host's programs.
_USUAL = ("COLORTERM", "GIT_TERMINAL_PROMPT", "LANG", "NO_COLOR", "PAGER", "TERM")
_CELLS = "python_cells.py"


def job_in_image(call: Call, job: Job, root: Root, host: HostPaths, files: str) -> Job:
    """`files` is the folder that the job will find as the workspace."""
    match call.tool and call.tool.implementation:
        case PythonCode():
            words = (f"{SCRIPTS}/{_CELLS}" if word in CELLS else word for word in job.argv[1:])
            return replace(job, argv=(_python(call, root.workdir, files), *words))
        case Command() if call.tool and call.tool.shell_argument:
            bash = root.bash
            argv = (bash, *job.argv[1:]) if bash else ("/bin/sh", "-c", "--", job.argv[-1])
            return replace(job, argv=argv)
        case Command(template):
            program = template[0] if template[0] in host.programs else job.argv[0]
            argv = tuple(moved(w, host.workspace, root.workdir) for w in (program, *job.argv[1:]))
            return replace(job, argv=argv)
    return job


def profile_in_image(
    call: Call, profile: Profile, planner: Planner, root: Root, overlay: Overlay
) -> Profile:
    """The profile has the host's overrides already."""
    host, own = planner.host, call.overrides
    system = {*planner.common.read, *CELLS, *persistent_code(call)}
    system -= {*host.read, *host.untrusted, *own.get("read", ())}
    usual = child_environment(planner.environment, ())
    env = {name: usual[name] for name in _USUAL if name in usual}
    env |= {"PATH": _PATH, **root.image.env}
    env |= {name: value for name, value in planner.environment.items() if name in call.sandbox.env}
    runs_cells = call.persistent or isinstance(call.tool and call.tool.implementation, PythonCode)
    # Nobody can review what a call writes to the root, and nor can a sandbox that stays forget it.
    is_withheld = call.is_reviewed or (call.result.dry_run and call.persistent)
    is_writable = call.filesystem == "write" and not is_withheld
    is_full = is_writable and overlay.is_full
    shares_folders = bool(host.write or host.live or own.get("tmp") or own.get("home"))
    return replace(
        profile,
        root=profiles.Root(overlay, root.workdir, is_writable, is_private=not shares_folders),
        read=tuple(path for path in profile.read if path not in system),
        links=host.links,
        env={**env, **call.sandbox.set_env, **own.get("env", {})},
        scripts={_CELLS: _cells()} if runs_cells else {},
        # In a full root, a tool can still remove files, but write to none.
        limits=replace(profile.limits, file_size=0) if is_full else profile.limits,
    )


@functools.cache
def _cells() -> str:
    with open(CELLS[0], encoding="utf-8") as file:
        return file.read()


def _python(call: Call, workdir: str, files: str) -> str:
    """The activated environment's, else the workspace's own, else the first on the image's PATH."""
    if activated := call.state.variables.get("VIRTUAL_ENV"):
        return f"{activated}/bin/python"
    for name in (".venv", "venv"):
        if os.path.lexists(f"{files}/{name}/bin/python"):
            return f"{workdir}/{name}/bin/python"
    return "python3"
