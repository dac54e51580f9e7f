"""The private homes of wrapped programs: one for each workspace and program.

A home holds settings that run code, and even a login file can name a program or a server. So no
file passes from one home to another, and the host only adds to a home, measures it and removes it.
"""

import contextlib
import os
import threading
import time
import urllib.parse
from collections.abc import Iterator, Mapping
from pathlib import Path

from fumehood.audit.log import default_path
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.planning.host_paths import HostPaths, out_of_reach
from fumehood.profiles.scratch import remove_tree
from fumehood.workspace.paths.files import Folder
from fumehood.workspace.paths.spelling import real_path
from fumehood.workspace.publishing.folders import locked, short_digest
from fumehood.workspace.tracking.snapshot import snapshot

_BYTES_AN_ENTRY = 1024
# After each measurement, the thread rests this long, and this many times as long as it took.
_REST_SECONDS, _REST = 1, 20


def home_path(workspace: str, program: str) -> str:
    name = urllib.parse.quote(os.fsencode(program), safe="")
    return os.path.join(_root(), short_digest(workspace), f"{name}.home")


@contextlib.contextmanager
def opened_home(host: HostPaths, program: str, files: Mapping[str, str]) -> Iterator[str]:
    """Makes the home, adds those of the files that it lacks, and keeps it from being removed."""
    import fcntl

    out_of_reach("the folder of private homes", _root(), host.untrusted)
    home = home_path(host.workspace, program)
    above = os.path.dirname(home)
    for folder in (os.path.dirname(_root()), _root(), above, home):
        os.makedirs(folder, 0o700, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        os.symlink(host.workspace, os.path.join(above, "workspace"))
    lock = os.open(above, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_SH)
        os.chmod(home, 0o700)
        for name, text in files.items():
            with contextlib.suppress(OSError):  # An earlier run left something else in the way.
                _seed(home, name, text)
        yield home
    finally:
        os.close(lock)


def _seed(home: str, name: str, text: str) -> None:
    """Follows no link. A file that exists only gets a new time, so that a cache stays fresh."""
    with Folder(home, name, create=True) as parent:
        try:
            new = parent.open(parent.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            os.utime(parent.name, dir_fd=parent.descriptor, follow_symlinks=False)
            return
        with open(new, "wb") as file:
            file.write(text.encode())


def passes(home: str, limit: int) -> bool:
    """A folder that cannot be measured could hold any amount."""
    found = snapshot(home)
    size = sum(stamp.size + _BYTES_AN_ENTRY for stamp in found.stamps.values())
    return size > limit or bool(found.unreadable)


def wait_until_it_passes(home: str, limit: int, stop: threading.Event) -> bool:
    """False if `stop` is set first."""
    cost = 0.0
    while not stop.wait(_REST_SECONDS + _REST * cost):
        began = time.thread_time()
        if passes(home, limit):
            return True
        cost = time.thread_time() - began
    return False


def homes(workspace: str | None) -> dict[str, str]:
    """{workspace: the folder with its homes}, for one workspace or for all."""
    found = {os.readlink(link): str(link.parent) for link in _links()}
    return {name: folder for name, folder in found.items() if workspace in (None, name)}


def remove_homes(workspace: str | None) -> None:
    for name, folder in homes(workspace).items():
        try:
            with locked(folder):
                remove_tree(folder)
        except OSError:
            raise ConfigurationError(f"a wrapped program is running in {name}; end it") from None


def _links() -> Iterator[Path]:
    links = (folder / "workspace" for folder in Path(_root()).glob("*"))
    return filter(Path.is_symlink, links)


def _root() -> str:
    return os.path.join(real_path(os.path.dirname(default_path())), "homes")
