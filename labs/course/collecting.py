"""Finds each learner's folder among what a class has handed in."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fumehood.executor.errors import ConfigurationError
from fumehood.labs.course.archives import UnpackBudget, readable_name, stem_of_archive, unpack
from fumehood.labs.course.exercise import PREDICTIONS, Exercise
from fumehood.labs.course.folder import ANSWERS, MARKER, exercise_in
from fumehood.language import _

_DEEPEST_FOLDER, _DEEPEST_ARCHIVE = 8, 3
_SKIPPED = ("__MACOSX", "__pycache__", "node_modules", "venv")


class HandIn(NamedTuple):
    """A folder to mark, or why there is none."""

    learner: str
    folder: Path | None = None
    problem: str | None = None


@dataclass
class _TreeEntry:
    """A folder, or an archive that has been unpacked."""

    name: str
    # Set for a lab folder of this exercise.
    lab: Path | None = None
    problem: str | None = None
    children: list["_TreeEntry"] = field(default_factory=list)

    def walk(self) -> Iterator["_TreeEntry"]:
        yield self
        for child in self.children:
            yield from child.walk()


def collect(paths: Sequence[str], exercise: Exercise, scratch: Path) -> list[HandIn]:
    """A single path may hold a class. Of several, each is one learner's, unless it holds many."""
    for path in paths:
        if not os.path.exists(path):
            raise ConfigurationError(_("{path} does not exist", path=path))
    finder = _Finder(exercise, scratch)
    nodes = [finder.node(Path(os.path.abspath(path))) for path in paths]
    if len(nodes) == 1 and nodes[0].children:
        if len(_labs(nodes[0])) > 1:
            nodes = _below_wrappers(nodes[0])
        elif os.path.isdir(paths[0]):
            nodes = nodes[0].children
    return [each for node in nodes for each in _hand_ins(node, node.name)]


def _labs(node: _TreeEntry) -> list[Path]:
    return [each.lab for each in node.walk() if each.lab]


def _below_wrappers(node: _TreeEntry) -> list[_TreeEntry]:
    while len(node.children) == 1:
        node = node.children[0]
    return node.children


def _hand_ins(node: _TreeEntry, name: str) -> Iterator[HandIn]:
    labs = _labs(node)
    if len(labs) > 1:
        for child in _below_wrappers(node):
            yield from _hand_ins(child, f"{name}/{child.name}")
    elif labs:
        yield HandIn(name, labs[0])
    else:
        problems = (each.problem for each in node.walk() if each.problem)
        yield HandIn(name, problem=next(problems, _("it holds no folder with a lab.toml")))


class _Finder:
    def __init__(self, exercise: Exercise, scratch: Path) -> None:
        self._exercise, self._scratch = exercise, scratch
        self._wanted = {MARKER, ANSWERS, PREDICTIONS, *map(os.path.basename, exercise.editable)}

    def node(
        self, path: Path, depth: int = 0, budget: UnpackBudget | None = None, archives: int = 0
    ) -> _TreeEntry:
        name = readable_name(os.fsencode(path.name))
        try:
            if not path.is_dir():
                name = stem_of_archive(name) or name
                budget = budget or UnpackBudget()
                archives += 1
                if archives > _DEEPEST_ARCHIVE:
                    raise ConfigurationError(_("its archives lie too deep inside one another"))
                unpacked = Path(tempfile.mkdtemp(dir=self._scratch))
                unpack(path, unpacked, self._wanted, budget)
                path = unpacked
            if os.path.lexists(path / MARKER):
                exercise_in(path, self._exercise)
                return _TreeEntry(name, lab=path)
            inside = _candidates(path) if depth < _DEEPEST_FOLDER else []
            children = [self.node(each, depth + 1, budget, archives) for each in inside]
            return _TreeEntry(name, children=children)
        except ConfigurationError as error:
            return _TreeEntry(name, problem=str(error))
        except OSError as error:
            return _TreeEntry(name, problem=_("it cannot be read: {reason}", reason=error.strerror))


def _candidates(folder: Path) -> list[Path]:
    """No link is followed, so a hand-in cannot stand for another learner's."""
    with os.scandir(folder) as entries:
        return sorted(
            Path(entry.path)
            for entry in entries
            if not (entry.name.startswith(".") or entry.name in _SKIPPED or entry.is_symlink())
            and (entry.is_dir() or (entry.is_file() and stem_of_archive(entry.name) is not None))
        )
