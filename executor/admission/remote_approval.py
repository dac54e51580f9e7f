"""Questions that a person answers from another terminal, with `fumehood approve`.

Each question is a file in the store beside the log, which no tool can see. Its first line is the
question, and the first line that is appended is the answer. The supervisor locks the file while it
waits, so a file without a lock was left by a supervisor that was killed.
"""

import contextlib
import fcntl
import io
import json
import os
import shlex
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict

from fumehood.audit.text import visible
from fumehood.executor.admission.approval import Approver, Decision
from fumehood.executor.admission.terminal_approver import Shown
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.recording.recorder import audit_paths
from fumehood.executor.result import ApprovalRequest
from fumehood.language import _
from fumehood.profiles import forks
from fumehood.profiles.terminal import notice

_POLL_SECONDS = 0.05


@contextlib.contextmanager
def remote_approver(audit: str | None, workspace: str = os.curdir) -> Iterator[Approver]:
    """Enter it before the supervisor is made. Leaving it withdraws the open questions.

    `audit` is the supervisor's log. `workspace` tells the person who is asking.
    """
    approver = RemoteApprover(audit, workspace)
    try:
        yield approver
    finally:
        approver.closed.set()


class RemoteApprover:
    __name__ = "remote"  # The log names the approver.

    def __init__(self, audit: str | None, workspace: str) -> None:
        log, self._store = audit_paths(audit)
        self._workspace = os.path.realpath(workspace)
        words = ["fumehood", "approve", *(() if audit is None else ("--audit", log))]
        self._command = visible(shlex.join(words))
        self.closed = threading.Event()
        # The store is made now, because only a path that exists can be hidden from a sandbox.
        with _folder(self._store):
            pass

    def __call__(self, request: ApprovalRequest) -> Decision:
        name = f"{time.time_ns():020}-{os.urandom(8).hex()}"
        asked = {"workspace": self._workspace, "pid": os.getpid(), "shown": Shown.of(request)}
        deadline = time.monotonic() + request.timeout
        with _folder(self._store) as folder, _open(folder, name, os.O_CREAT | os.O_EXCL) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
                file.write(_line(asked))
                text = _("a question is waiting; run: {command}", command=self._command)
                with notice(f"fumehood: {text}"):
                    while len(_lines(file)) < 2:
                        is_over = self.closed.is_set() or time.monotonic() > deadline
                        if is_over or request._withdrawn.wait(_POLL_SECONDS):
                            raise TimeoutError
                return Decision(**json.loads(_lines(file)[1]))
            finally:
                _remove(folder, name)


class Question:
    """An open question, as `fumehood approve` holds it."""

    def __init__(self, file: io.FileIO) -> None:
        asked = json.loads(_lines(file)[0])
        self._file = file
        self.workspace: str = asked["workspace"]
        self.pid: int = asked["pid"]
        self.shown = Shown(*asked["shown"])

    def is_waiting(self) -> bool:
        return _is_locked(self._file) and len(_lines(self._file)) == 1

    def answer(self, decision: Decision) -> bool:
        """False if the supervisor no longer waits, or another terminal answered first."""
        if not self.is_waiting():
            return False
        line = _line(asdict(decision))
        self._file.write(line)
        return _lines(self._file)[1:2] == [line]


def waiting_questions(audit: str | None) -> Iterator[Question]:
    """The oldest comes first, and each is usable until the next is taken. Removes leftovers."""
    store = audit_paths(audit)[1]
    if not os.path.isdir(store):
        return
    with _folder(store) as folder:
        for name in sorted(os.listdir(folder)):
            with contextlib.suppress(FileNotFoundError), _open(folder, name) as file:
                lines = _lines(file)
                # A supervisor locks its file before it writes, so an empty file may still be new.
                if lines and not _is_locked(file):
                    _remove(folder, name)
                elif len(lines) == 1:
                    yield Question(file)


@contextlib.contextmanager
def _folder(store: str) -> Iterator[int]:
    """A descriptor of the questions' folder, so that the folder that is checked is the one used."""
    path = os.path.join(store, "questions")
    try:
        for each in (os.path.dirname(store), store, path):
            os.makedirs(each, 0o700, exist_ok=True)
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError as error:
        raise ConfigurationError(
            f"{path} cannot be used for questions: {error.strerror}; use a log of your own"
        ) from None
    try:
        status = os.fstat(folder)
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise ConfigurationError(
                f"{path} is open to another user, who could answer its questions; "
                "remove it, or use a log of your own"
            )
        yield folder
    finally:
        os.close(folder)


def _open(folder: int, name: str, flags: int = 0) -> io.FileIO:
    flags |= os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW
    with forks.no_fork:  # A forked worker must not keep the lock of a supervisor that was killed.
        return forks.private_file(os.open(name, flags, 0o600, dir_fd=folder), "r+")


def _remove(folder: int, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def _is_locked(file: io.FileIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"


def _lines(file: io.FileIO) -> list[bytes]:
    """The complete lines."""
    file.seek(0)
    return [line for line in file.readall().splitlines(keepends=True) if line.endswith(b"\n")]
