"""A systemd scope for the sandboxes of a process whose own cgroup is not delegated.

The host stays where it is: outside its login session, it would be ended when the user logs out.
"""

import atexit
import contextlib
import functools
import os
import subprocess
import time
from pathlib import Path

from fumehood.profiles import forks
from fumehood.profiles.linux.cgroup import LEAF, ROOT, Parents, enable_controllers, memberships
from fumehood.profiles.programs import system_program

_SERVICE = "org.freedesktop.systemd1"
_LIMITS = ("memory.max", "memory.high", "cpu.max")
_LONGEST_WAIT = 20


def scope_for(own: Path) -> Parents | None:
    """Raises OSError. None if the sandboxes would escape a limit that was set on this process."""
    scope = _scope(os.getpid())
    return None if scope is None or would_escape(own, scope.memory) else scope


def would_escape(own: Path, scope: Path) -> bool:
    left = (folder for folder in (own, *own.parents) if folder not in scope.parents)
    files = (folder / name for folder in left for name in _LIMITS)
    return any(file.exists() and not file.read_text().startswith("max") for file in files)


@functools.cache
def _scope(owner: int) -> Parents | None:
    """A scope lasts while it holds a process. So a `cat` waits there until the owner has ended."""
    unit = f"fumehood-{owner}-{os.urandom(4).hex()}.scope"
    with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
        reader, writer = forks.private_pipe()
        cleanup.callback(forks.close, reader, writer)
        with forks.no_fork:
            command = system_program("cat")
            holder = subprocess.Popen(command, stdin=reader, env={}, start_new_session=True)
        cleanup.callback(holder.wait)
        cleanup.callback(forks.close, writer)
        properties = ("PIDs", "au", 1, holder.pid, "Delegate", "b", "true")
        _call("StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", 2, *properties, 0)
        folder = _await_move(holder.pid, unit)
        enable_controllers(folder)
        atexit.register(cleanup.pop_all().close)
        return Parents(folder, folder, functools.partial(_admit, folder))
    return None


def _await_move(pid: int, unit: str) -> Path:
    deadline = time.monotonic() + _LONGEST_WAIT
    while time.monotonic() < deadline:
        folder = ROOT / memberships(Path(f"/proc/{pid}/cgroup").read_text())[""]
        if folder.name == unit:
            return folder
        time.sleep(0.002)
    raise TimeoutError


def _admit(scope: Path, pid: int) -> None:
    try:
        (scope / LEAF / "cgroup.procs").write_text(str(pid))
    except PermissionError:  # Only systemd can take a process out of a login session.
        _call("AttachProcessesToUnit", "ssau", scope.name, f"/{LEAF}", 1, pid)


def _call(*words: object) -> None:
    uid = os.getuid()
    command = [system_program("busctl"), "--user" if uid else "--system", "call", _SERVICE]
    command += ["/org/freedesktop/systemd1", f"{_SERVICE}.Manager", f"--timeout={_LONGEST_WAIT}"]
    with forks.no_fork:
        ran = subprocess.run(
            [*command, *map(str, words)],
            env={"XDG_RUNTIME_DIR": f"/run/user/{uid}"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    if ran.returncode:
        raise OSError(f"systemd said: {ran.stderr.decode(errors='replace').strip()}")
