"""What a sandbox's first process writes in the home folder, where tools write too.

That process can reach more than a tool can, so it follows no link.
"""

import contextlib
import os
from collections import deque
from collections.abc import Iterator

_FINISHED_LOGS = 20
_LARGEST_COPY = 1 << 20
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY  # macOS has no O_PATH.


class Home:
    """Names are relative to the folder. A write that a tool has made impossible is left out."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._files: dict[str, bytes] = {}
        self._copies: dict[str, str] = {}
        self._finished: deque[str] = deque()

    def update(self, files: dict[str, bytes], copies: dict[str, str]) -> None:
        """The arguments are those of a `HomeMessage`."""
        for name, content in files.items():
            if self._files.get(name) != content:
                self.write(name, content)
        self._files, self._copies = files, copies

    def take_changed_copies(self) -> dict[str, bytes]:
        """What tools have made of the private copies, by the real file's path.

        Each copy then starts again from the real file, so that a dropped setting does not last.
        """
        changed = {}
        for path, copy in self._copies.items():
            name, content = os.path.basename(copy), _read(copy)
            if content != self._files[name]:
                self.write(name, self._files[name])
                if content is not None:
                    changed[path] = content
        return changed

    def create(self, name: str) -> int | None:
        with contextlib.suppress(OSError), self._folder_of(name) as (folder, leaf):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(leaf, dir_fd=folder)
            return os.open(leaf, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
        return None

    def write(self, name: str, content: bytes) -> None:
        file = self.create(name)
        if file is not None:
            with contextlib.suppress(OSError):
                os.write(file, content)
            os.close(file)

    def make_fresh(self, number: int) -> str:
        """A second home for one call, with nothing that earlier calls have left but the cache."""
        name = f".home-{number}"
        self.remove_fresh(number)
        for each, content in self._files.items():
            self.write(f"{name}/{each}", content)
        with contextlib.suppress(OSError), self._folder_of(f"{name}/.cache") as (folder, leaf):
            cache = f"{self.path}/{leaf}"
            if os.path.ismount(cache) or os.path.islink(cache):
                os.symlink(cache, leaf, dir_fd=folder)
        return f"{self.path}/{name}"

    def remove_fresh(self, number: int) -> None:
        import shutil  # Imported late, because every module here makes each fork slower.

        with contextlib.suppress(RecursionError):
            shutil.rmtree(f"{self.path}/.home-{number}", ignore_errors=True)

    def retire_log(self, name: str) -> None:
        """Only the latest logs of jobs that have ended are kept."""
        self._finished.append(name)
        if len(self._finished) > _FINISHED_LOGS:
            oldest = self._finished.popleft()
            with contextlib.suppress(OSError), self._folder_of(oldest) as (folder, leaf):
                os.unlink(leaf, dir_fd=folder)

    @contextlib.contextmanager
    def _folder_of(self, name: str) -> Iterator[tuple[int, str]]:
        *folders, leaf = name.split("/")
        with contextlib.ExitStack() as opened:
            folder = os.open(self.path, _FOLDER)
            opened.callback(os.close, folder)
            for each in folders:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(each, dir_fd=folder)
                folder = os.open(each, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
                opened.callback(os.close, folder)
            yield folder, leaf


def _read(path: str) -> bytes | None:
    """A tool may have left anything there. We can read more than it can, so we follow no link."""
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        with open(path, "rb", 0, opener=lambda name, usual: os.open(name, usual | flags)) as file:
            return file.read(min(os.fstat(file.fileno()).st_size, _LARGEST_COPY))
    except OSError:
        return None


class JobLog:
    """The output that a call's background jobs write after it. The latest part is kept."""

    def __init__(self, home: Home, name: str, largest: int, pipes: list[int]) -> None:
        self._home, self._name, self._largest, self._pipes = home, name, largest, set(pipes)
        self._file, self._size = home.create(name), 0
        self._close_if_done()  # A job may write elsewhere from its start.

    def copy_from(self, pipe: int) -> bool:
        """False at the pipe's end, and the pipe is then closed."""
        if chunk := os.read(pipe, 1 << 16):
            with contextlib.suppress(OSError):  # The scratch space is full.
                self._append(chunk)
            return True
        os.close(pipe)
        self._pipes.remove(pipe)
        self._close_if_done()
        return False

    def _close_if_done(self) -> None:
        if not self._pipes and self._file is not None:
            os.close(self._file)
            self._home.retire_log(self._name)

    def _append(self, chunk: bytes) -> None:
        if self._file is None:
            return
        if self._size + len(chunk) > self._largest:
            half = self._largest // 2
            end = (os.pread(self._file, half, max(0, self._size - half)) + chunk)[-half:]
            # From the start of a line, so that no half of a secret gets past redaction.
            chunk = b"[earlier output was dropped]\n" + end.partition(b"\n")[2]
            os.ftruncate(self._file, 0)
            self._size = 0
        self._size += os.pwrite(self._file, chunk, self._size)
