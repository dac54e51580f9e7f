"""Reads what the sandbox's first process reports. The lines are described in `init`."""

import os
from typing import NamedTuple

from fumehood.profiles.backend import Attempt


class Exit(NamedTuple):
    code: int  # Negative for a signal.
    cpu_seconds: float
    peak_memory: int
    leftover_tasks: int
    scratch_used: int


class Report:
    def __init__(self) -> None:
        self.started = False
        self.late = False
        self.unguarded: str | None = None
        self.error: str | None = None
        self.start_errno: int | None = None
        self.layers: list[str] = []
        self.missing: list[str] = []
        self.observed: list[Attempt] = []
        self.exit: Exit | None = None
        self._partial = b""

    def feed(self, chunk: bytes) -> None:
        *lines, self._partial = (self._partial + chunk).split(b"\n")
        for line in lines:
            self._read(line.decode("ascii", "replace").split(" "))

    def _read(self, words: list[str]) -> None:
        match words:
            case ["started"]:
                self.started = True
            case ["late"]:
                self.late = True
            case ["unguarded", path]:
                self.unguarded = os.fsdecode(bytes.fromhex(path))
            case ["error", *text]:
                self.error = " ".join(text)
            case ["layer", name]:
                self.layers.append(name)
            case ["missing", name]:
                self.missing.append(name)
            case ["unrunnable", number]:
                self.start_errno = int(number)
            case ["saw", operation, number, target]:
                path = os.fsdecode(bytes.fromhex(target))
                self.observed.append(Attempt(operation, path, int(number)))
            case ["exit", code, cpu, memory, tasks, scratch]:
                self.exit = Exit(int(code), float(cpu), int(memory), int(tasks), int(scratch))
