"""A folder that serves job after job as its workspace. What a job left in it is hostile."""

import contextlib
import itertools
import os
import stat
import sys
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path

from fumehood.audit.syncing import set_lock
from fumehood.audit.text import shorten
from fumehood.executor.batch.jobs import JobFile
from fumehood.executor.batch.trees import copy_tree, unlock
from fumehood.executor.result import Alert
from fumehood.profiles.scratch import remove_tree
from fumehood.workspace.paths.files import Folder, is_real_folder, open_beneath
from fumehood.workspace.paths.location import windows_hazard
from fumehood.workspace.paths.nodes import Stamp
from fumehood.workspace.paths.patterns import folders_above, matcher
from fumehood.workspace.tracking.snapshot import snapshot
from fumehood.workspace.views.copying import wait_for_the_clock

_MOST_COLLECTED_BYTES, _MOST_COLLECTED_FILES = 8 << 20, 1000
MOST_ALERTS = 20
_PREFIX = "fumehood-batch-"
_FS_IOC_GETFLAGS = 0x80086601


class JobFolder:
    """The folder is emptied and reused, because a sandbox that was started ahead has it mounted."""

    def __init__(self) -> None:
        # A job can change its workspace's permissions, but not those of the parent folder.
        self.parent = os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX))
        self._lock = open(os.path.join(self.parent, "lock"), "wb")  # noqa: SIM115
        set_lock(self._lock.fileno(), held=True)
        self.path = os.path.join(self.parent, "job")
        os.mkdir(self.path, 0o700)
        self._as_new = _attributes(self.path)
        self.input_folder = os.path.join(self.parent, "input")
        os.mkdir(self.input_folder, 0o700)

    @contextlib.contextmanager
    def input_file(self, text: str) -> Iterator[int]:
        """A descriptor of a new file with this text. Programs written for a judge seek in stdin."""
        path = os.path.join(self.input_folder, "stdin")
        with open(path, "xb") as new:
            new.write(text.encode())
        with open(path, "rb") as file:
            yield file.fileno()
        os.unlink(path)

    def fill(self, template: str | None, files: Iterable[JobFile]) -> None:
        """Copies the template into the folder, and writes the files over it. Raises OSError."""
        if template:
            copy_tree(template, self.path, is_template=True)
        for each in files:
            path = each.path
            hazard = windows_hazard(path) if sys.platform == "win32" else None
            if hazard:
                raise FileExistsError(0, hazard[1], path)
            with Folder(self.path, path, create=True) as folder:
                if template:
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(folder.at(folder.name), dir_fd=folder.descriptor)
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                made = folder.open(folder.name, flags, 0o777 if each.is_executable else 0o666)
            with open(made, "wb") as file:
                file.write(each.data())

    def repeated(self) -> Generator[None, None, None]:
        """Each step puts the folder back as it was at the first. Raises OSError."""
        saved = os.path.join(self.parent, "saved")
        os.mkdir(saved)
        try:
            os.chmod(self.path, 0o700)
            modes = unlock(self.path)
            copy_tree(self.path, saved)
            before = None
            while True:
                if before is None or before != self._state():
                    self.empty()
                    copy_tree(saved, self.path)
                    for path, mode in reversed(modes.items()):
                        os.chmod(os.path.join(self.path, path), mode)
                    before = self._state()
                yield
        finally:
            remove_tree(saved)

    def _state(self) -> list[int] | None:
        """It differs once anything in the folder is touched. None if that cannot be told."""
        found = snapshot(self.path)
        if found.unreadable or sys.platform == "win32":  # Windows keeps no time of change.
            return None
        paths = (os.path.join(self.path, path) for path in ("", *found.stamps))
        changes = [os.lstat(path).st_ctime_ns for path in paths]
        wait_for_the_clock(Stamp.of(os.lstat(self.path))._replace(changed=max(changes)))
        return changes

    def collect(self, globs: Sequence[str]) -> tuple[dict[str, bytes], list[Alert]]:
        """The contents of the files that match, and why any is left out."""
        if not globs:
            return {}, []
        tests, found = [matcher(f"/{each}") for each in globs], snapshot(self.path)
        left_out = {path or ".": "cannot be listed" for path in sorted(found.unreadable)}
        contents: dict[str, bytes] = {}
        room = _MOST_COLLECTED_BYTES
        for path, stamp in sorted(found.stamps.items()):
            names = [(path, False), *((folder, True) for folder in folders_above(path))]
            if stamp.is_folder or not any(test(*name) for test in tests for name in names):
                continue
            if not stat.S_ISREG(stamp.mode):
                left_out[path] = "is a link or a special file"
            elif stamp.size > room or len(contents) == _MOST_COLLECTED_FILES:
                left_out[path] = "would pass the limit of 8 MiB or 1,000 files for one job"
            else:
                try:
                    path.encode()
                    with open(open_beneath(self.path, path, os.O_RDONLY), "rb") as file:
                        contents[path] = file.read(stamp.size)
                    room -= stamp.size
                except UnicodeError:
                    left_out[path] = "has a name that is not UTF-8"
                except OSError as error:
                    left_out[path] = f"cannot be read: {error.strerror}"
        alerts = (
            Alert("not_collected", p, f"{shorten(p, 200)} {why}") for p, why in left_out.items()
        )
        return contents, [*itertools.islice(alerts, MOST_ALERTS)]

    def empty(self) -> None:
        """Empties the folder, or replaces it if a job changed its attributes. Raises OSError."""
        with contextlib.suppress(OSError):
            if _attributes(self.path) == self._as_new:
                for entry in [*os.scandir(self.path)]:
                    (remove_tree if is_real_folder(entry) else os.unlink)(entry.path)
                os.utime(self.path)
                if not os.listdir(self.path):
                    return
        remove_tree(self.path)
        os.mkdir(self.path, 0o700)

    def remove(self) -> None:
        self._lock.close()
        remove_tree(self.parent)


def remove_abandoned() -> None:
    """Removes the folders of killed processes. Ray kills its workers when a batch ends."""
    # The `job` folder is made only after the lock is taken, so a new folder is never removed.
    for job in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/job"):
        with contextlib.suppress(OSError):
            status = job.parent.lstat()
            is_ours = sys.platform == "win32" or status.st_uid == os.geteuid()
            if is_ours and stat.S_ISDIR(status.st_mode):
                with open(job.with_name("lock"), "r+b") as lock:
                    set_lock(lock.fileno(), held=True)
                remove_tree(str(job.parent))


def _attributes(path: str) -> list[object]:
    """All that a folder keeps beside its entries and its times."""
    status = os.lstat(path)
    found: list[object] = [status.st_mode, status.st_gid, getattr(status, "st_flags", 0)]
    if sys.platform == "linux":
        import fcntl

        with contextlib.ExitStack() as cleanup, contextlib.suppress(OSError):  # Both may be absent.
            folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            cleanup.callback(os.close, folder)
            found.append(os.listxattr(folder))
            found.append(fcntl.ioctl(folder, _FS_IOC_GETFLAGS, bytes(8)))
    elif sys.platform == "darwin":  # Python cannot list attributes here, so never compare equal.
        found.append(object())
    return found
