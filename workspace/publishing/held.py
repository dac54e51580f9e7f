"""A workspace's changes that were not published, kept until the owner accepts them.

A change is *held* because the owner's programs would run or obey it, and tools go on seeing it. A
*conflict* lost against the owner's own edit, and tools see the owner's version instead.
"""

import contextlib
import json
import os
import time
from typing import BinaryIO, Literal, NamedTuple

from fumehood.workspace.paths import nodes
from fumehood.workspace.paths.nodes import Change, Node
from fumehood.workspace.paths.tree import Tree
from fumehood.workspace.publishing.folders import short_digest
from fumehood.workspace.publishing.publisher import HELD, OLDEST_SECONDS

Reason = Literal["held", "conflict"]
_RECORD, _SHOWN = ".json", "shown"


class Waiting(NamedTuple):
    name: str
    reason: Reason
    call_id: str
    time: float
    change: Change


class HeldFiles:
    """Each change is a record, and beside it a file with the new bytes."""

    def __init__(self, store: str, workspace: str) -> None:
        self.folder = os.path.join(store, HELD, short_digest(workspace))

    def names(self) -> set[str]:
        try:
            listed = os.listdir(self.folder)
        except (FileNotFoundError, NotADirectoryError):
            return set()
        return {name.removesuffix(_RECORD) for name in listed if name.endswith(_RECORD)}

    def all(self) -> list[Waiting]:
        """Oldest first. A conflict goes when it is as old as history may be."""
        found = []
        for name in self.names():
            with contextlib.suppress(OSError, ValueError):  # Another process has just removed it.
                found.append(self._load(name))
        for each in found[:]:
            if each.reason == "conflict" and time.time() - each.time > OLDEST_SECONDS:
                self.remove(each.name)
                found.remove(each)
        return sorted(found, key=lambda each: each.time)

    def add(self, change: Change, reason: Reason, call_id: str, source: BinaryIO | None) -> str:
        """Gives the record's name."""
        os.makedirs(os.path.dirname(self.folder), 0o700, exist_ok=True)
        os.makedirs(self.folder, 0o700, exist_ok=True)
        name = os.urandom(8).hex()
        if source:
            with Tree(self.folder, name) as tree:
                tree.put(name, Node("file", 0o600), source)
        waiting = Waiting(name, reason, call_id, time.time(), change)
        self._write(name + _RECORD, {"format": 1, **waiting._asdict()})
        return name

    def set_aside(self, name: str) -> None:
        """Makes a held change a conflict, so that tools no longer see it."""
        with contextlib.suppress(FileNotFoundError):
            old = self._load(name)
            if old.change.new:
                with self.open(old) if old.change.new.kind == "file" else _nothing() as source:
                    self.add(old.change, "conflict", old.call_id, source)
            self.remove(name)

    def open(self, waiting: Waiting) -> BinaryIO:
        return nodes.open_file(self.folder, waiting.name)

    def remove(self, name: str) -> None:
        for each in (name + _RECORD, name):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(self.folder, each))

    def shown(self) -> dict[str, Node | None]:
        """By path: the version that the owner was last shown, and has not decided on."""
        try:
            with open(os.path.join(self.folder, _SHOWN), encoding="utf-8") as file:
                return {path: node and Node(*node) for path, node in json.load(file).items()}
        except (FileNotFoundError, NotADirectoryError):
            return {}

    def note_shown(self, versions: dict[str, Node | None]) -> None:
        if versions:
            self._write(_SHOWN, versions)
        else:
            self.remove(_SHOWN)

    def _write(self, name: str, content: object) -> None:
        draft = os.path.join(self.folder, f"{os.urandom(8).hex()}.draft")
        with open(draft, "w", encoding="utf-8") as file:
            json.dump(content, file)
        os.replace(draft, os.path.join(self.folder, name))

    def _load(self, name: str) -> Waiting:
        with open(os.path.join(self.folder, name + _RECORD), encoding="utf-8") as file:
            record = json.load(file)
        path, old, new = record["change"]
        change = Change(path, old and Node(*old), new and Node(*new))
        return Waiting(name, record["reason"], record["call_id"], record["time"], change)


def _nothing() -> contextlib.nullcontext[None]:
    return contextlib.nullcontext()
