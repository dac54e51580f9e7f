"""A host's long-running command, as the host holds it."""

import io
import os
import threading
from collections.abc import Callable
from typing import Any, BinaryIO, Self

from fumehood.executor.result import Result
from fumehood.profiles import forks
from fumehood.profiles.job import Enforcement
from fumehood.profiles.process import Process

Started = Callable[[Process], None]


class _Pipe(io.FileIO):
    """These files close without a warning, as the host did not open them."""

    def __del__(self) -> None:
        self.close()


class _PipeReader(io.BufferedReader):
    def __del__(self) -> None:
        self.close()


class _PipeWriter(io.BufferedWriter):
    """What is written reaches the command at once."""

    def write(self, data: Any) -> int:
        count = super().write(data)
        self.flush()
        return count

    def __del__(self) -> None:
        self.raw.close()


class Spawned:
    """What `Supervisor.spawn` gives. Leaving its `with` block kills it.

    `stdin`, `stdout` and `stderr` are binary files. If it could not start, they are empty and
    `wait` says why.
    """

    def __init__(self, run: Callable[[threading.Event, Started], Result]) -> None:
        self._cancel, self._done, started = threading.Event(), threading.Event(), threading.Event()
        self._ending: Result | BaseException | None = None
        self._process: Process | None = None

        def on_start(process: Process) -> None:
            self._process = process
            started.set()

        def follow() -> None:
            try:
                self._ending = run(self._cancel, on_start)
            except BaseException as error:
                self._ending = error
            self._done.set()
            started.set()

        threading.Thread(target=follow, name="fumehood-spawn", daemon=True).start()
        try:
            started.wait()
        except BaseException:
            self._cancel.set()
            raise
        if isinstance(self._ending, BaseException):
            raise self._ending
        process = self._process
        self.stdin: BinaryIO = _PipeWriter(_taken(process.stdin if process else None, "w"))
        self.stdout: BinaryIO = _PipeReader(_taken(process.stdout if process else None, "r"))
        self.stderr: BinaryIO = _PipeReader(_taken(process.stderr if process else None, "r"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.wait()

    @property
    def _enforcement(self) -> Enforcement:
        assert self._process is not None
        return self._process.enforcement

    def kill(self) -> None:
        """End it and all its children. `wait` then gives the result."""
        self._cancel.set()
        if self._process and not self._done.is_set():
            self._process.kill()

    def wait(self, timeout: float | None = None) -> Result:
        """Its result. Raises TimeoutError if it is still running after so many seconds."""
        if not self._done.wait(timeout):
            raise TimeoutError("the command is still running")
        if not isinstance(self._ending, Result):
            raise self._ending or AssertionError
        return self._ending


def _taken(end: io.FileIO | None, mode: str) -> io.FileIO:
    with forks.no_fork, end or io.FileIO(os.devnull, mode) as given:
        return forks.private(_Pipe(os.dup(given.fileno()), mode))
