"""Reads what the process that starts a tool reports, on a socket that the tool never holds.

error TEXT                   the confinement is not as requested, and nothing ran
missing NAME                 a protection could not be applied
started PID                  the tool is about to run, so any later failure is its own
unrunnable ERRNO             the program could not be executed
late                         the time limit has passed
saw OPERATION ERRNO TARGET   the tool was refused something
unguarded PATH               the host has replaced this file, which took its mount away
copy PATH CONTENT            the tool has changed its private copy of this file
job PID COMMAND              the tool has left this process running, in a persistent sandbox
open INODE...                the processes that are left can still write these files
restarted                    the resident that served earlier calls is gone
exit STATUS CPU MEMORY TASKS SCRATCH
"""

import os
from typing import NamedTuple

from fumehood.profiles.job import Attempt


class Exit(NamedTuple):
    code: int  # Negative for a signal.
    cpu_seconds: float
    peak_memory: int
    leftover_tasks: int
    scratch_used: int


class ChildReport:
    def __init__(self) -> None:
        self.is_over = False
        self.started = False
        self.pid = 0
        self.late = False
        self.unguarded: str | None = None
        self.error: str | None = None
        self.start_errno: int | None = None
        self.missing: list[str] = []
        self.observed: list[Attempt] = []
        self.copies: dict[str, bytes] = {}
        self.jobs: list[tuple[int, str]] = []
        self.open_files: tuple[int, ...] = ()
        self.restarted = False
        self.exit: Exit | None = None
        self._partial = b""

    def feed(self, chunk: bytes) -> None:
        *lines, self._partial = (self._partial + chunk).split(b"\n")
        for line in lines:
            self._read(line.decode("ascii", "replace").split(" "))
        self.is_over = self.exit is not None or not chunk

    def _read(self, words: list[str]) -> None:
        match words:
            case ["exit", code, cpu, memory, tasks, scratch]:
                self.exit = Exit(int(code), float(cpu), int(memory), int(tasks), int(scratch))
            case ["started", pid]:
                self.pid, self.started = int(pid), True
            case ["late"]:
                self.late = True
            case ["unguarded", path]:
                self.unguarded = os.fsdecode(bytes.fromhex(path))
            case ["copy", path, content]:
                self.copies[os.fsdecode(bytes.fromhex(path))] = bytes.fromhex(content)
            case ["job", pid, command]:
                text = bytes.fromhex(command).decode(errors="replace")
                self.jobs.append((int(pid), text.rstrip("\0").replace("\0", " ")))
            case ["open", *inodes]:
                self.open_files = tuple(map(int, inodes))
            case ["restarted"]:
                self.restarted = True
            case ["error", *text]:
                self.error = " ".join(text)
            case ["missing", name]:
                self.missing.append(name)
            case ["unrunnable", number]:
                self.start_errno = int(number)
            case ["saw", operation, number, target]:
                path = os.fsdecode(bytes.fromhex(target))
                self.observed.append(Attempt(operation, path, int(number)))
