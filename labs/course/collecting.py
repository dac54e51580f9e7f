"""Finds each learner's folder among what a class has handed in, and names all that is left."""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from fumehood.executor.errors import ConfigurationError
from fumehood.labs.course.archives import UnpackBudget, readable_name, stem_of_archive, unpack
from fumehood.labs.course.exercise import PREDICTIONS, Exercise
from fumehood.labs.course.folder import ANSWERS, MARKER, exercise_name
from fumehood.labs.course.names import name_key, without_labels
from fumehood.language import _

_DEEPEST_FOLDER, _DEEPEST_ARCHIVE = 8, 3
_SKIPPED = ("__MACOSX", "__pycache__", "node_modules", "venv", "Thumbs.db", "desktop.ini")
# What `lab start`, `lab report` and the handouts' commands add to a starter's files.
_GENERATED = (MARKER, ANSWERS, "handout.md", "hints.md", "glossary.md", "ws", "report.html")


class HandIn(NamedTuple):
    """A folder to mark, or why there is none."""

    # The name of its row in `lab grade`.
    learner: str
    # Whose it is, judged from its path alone: a copy brings its lab.toml along.
    owner: str
    # The folders of several learners that it lies in, such as a Monday class's.
    group: str
    source: str
    folder: Path | None = None
    exercise: str = ""
    problem: str | None = None
    # What came with it, and is not marked.
    unmarked: Sequence[str] = ()


@dataclass(eq=False)
class _Entry:
    """A file, a folder, or an archive that has been unpacked."""

    name: str
    source: str
    # "broken" may have been a lab folder, and "other" is known not to be one that is wanted.
    kind: Literal["folder", "lab", "broken", "other"] = "folder"
    lab: Path | None = None
    exercise: str = ""
    problem: str | None = None
    children: list["_Entry"] = field(default_factory=list)
    # The name without the words for an exercise or a copy.
    person: str = ""
    is_group: bool = False

    def walk(self) -> Iterator["_Entry"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def all(self, *kinds: str) -> list["_Entry"]:
        return [each for each in self.walk() if each.kind in kinds]


def collect(
    paths: Sequence[str],
    exercises: Sequence[Exercise],
    scratch: Path,
    outputs: Sequence[str | None] = (),
) -> list[HandIn]:
    """A single path may hold a class. Of several, each is one learner's, unless it holds many.

    `outputs` are the teacher's own tables and pages, which may lie among the hand-ins.
    """
    for path in paths:
        if not os.path.exists(path):
            raise ConfigurationError(_("{path} does not exist", path=path))
    finder = _Finder(exercises, scratch, {os.path.abspath(each) for each in outputs if each})
    roots = [finder.entry(Path(os.path.abspath(path)), "") for path in paths]
    titles = [name for each in exercises for name in (each.material.name, each.name)]
    for each in (each for root in roots for each in reversed(list(root.walk()))):
        each.person = without_labels(each.name, titles)
        each.is_group = _holds_several_people(each)
    if len(roots) == 1 and roots[0].children and (roots[0].is_group or os.path.isdir(paths[0])):
        roots[0].is_group = True
        return list(_split(roots, ""))
    return [each for root in roots for each in _hand_ins([root], root.name)]


def _holds_several_people(entry: _Entry) -> bool:
    """Two names with the same exercise are two people. One person hands in many exercises."""
    people = defaultdict(set)
    for child in entry.children:
        for each in child.all("lab", "broken") if child.person else ():
            people[each.exercise].add(name_key(child.person))
    unknown = people[""]
    return any(child.is_group for child in entry.children) or any(
        len(names | unknown) > 1 for names in people.values()
    )


def _split(trail: list[_Entry], name: str) -> Iterator[HandIn]:
    """`trail` leads from a given path to a folder that needs a row for each thing in it."""
    children = trail[-1].children
    if len(children) == 1 and _needs_rows(children[0]):
        yield from _split([*trail, children[0]], name)
        return
    for child in children:
        joined = "/".join(filter(None, (name, child.name))) or trail[-1].name
        yield from _hand_ins([*trail, child], joined)


def _needs_rows(entry: _Entry) -> bool:
    return entry.is_group or len(entry.all("lab")) > 1


def _hand_ins(trail: list[_Entry], name: str) -> Iterator[HandIn]:
    entry = trail[-1]
    if _needs_rows(entry):
        yield from _split(trail, name)
        return
    unusable = [each for each in entry.walk() if each.kind == "broken" or each.exercise]
    chosen = next(iter(entry.all("lab") or unusable), entry)
    trail = [*trail[:-1], *(each for each in entry.walk() if _holds(each, chosen))]
    groups = [each.person for each in trail if each.is_group and each.person]
    people = [each.person for each in trail if not each.is_group and each.person]
    beside = [
        child.source
        for each in trail[trail.index(entry) :]
        for child in each.children
        if not _holds(child, chosen)
    ]
    problem = None if chosen.lab else chosen.problem or _("it holds no folder with a lab.toml")
    owner = people[0] if people else name.partition("/")[0]
    exercise = chosen.exercise if chosen.lab else ""
    yield HandIn(
        name, owner, "/".join(groups), chosen.source, chosen.lab, exercise, problem, beside
    )


def _holds(entry: _Entry, wanted: _Entry) -> bool:
    return any(each is wanted for each in entry.walk())


class _Finder:
    def __init__(self, exercises: Sequence[Exercise], scratch: Path, outputs: set[str]) -> None:
        self._outputs = outputs
        self._exercises, self._scratch = {each.name: each for each in exercises}, scratch
        editable = (os.path.basename(name) for each in exercises for name in each.editable)
        self._wanted = {MARKER, ANSWERS, PREDICTIONS, "handout.md", *editable}
        # By unpacked folder: the names that its archive has there, whether unpacked or not.
        self._packed: dict[Path, set[str]] = defaultdict(set)

    def entry(
        self,
        path: Path,
        above: str,
        depth: int = 0,
        budget: UnpackBudget | None = None,
        archives: int = 0,
    ) -> _Entry:
        name = readable_name(os.fsencode(path.name))
        source = above + name
        try:
            if depth and path.is_symlink():  # It could stand for another learner's hand-in.
                return _Entry(name, source, "other", problem=_("it is a link"))
            if not path.is_dir():
                stem = stem_of_archive(name)
                if depth and (stem is None or not path.is_file()):
                    problem = _("it is not a lab folder or an archive of one")
                    return _Entry(os.path.splitext(name)[0], source, "other", problem=problem)
                name, budget, archives = stem or name, budget or UnpackBudget(), archives + 1
                if archives > _DEEPEST_ARCHIVE:
                    raise ConfigurationError(_("its archives lie too deep inside one another"))
                path = self._unpacked(path, budget)
            inside = self._inside(path) if depth < _DEEPEST_FOLDER else []
            own = self._lab(path, name, source) if os.path.lexists(path / MARKER) else None
            if own:
                inside = [each for each in inside if each.name not in _GENERATED]
            children = [
                self.entry(each, f"{source}/", depth + 1, budget, archives) for each in inside
            ]
        except ConfigurationError as error:
            return _Entry(name, source, "broken", problem=str(error))
        except OSError as error:
            problem = _("it cannot be read: {reason}", reason=error.strerror)
            return _Entry(name, source, "broken", problem=problem)
        if not own:
            return _Entry(name, source, children=children)
        if not any(each.all("lab", "broken") for each in children):
            return own
        # One learner's files lie loose among other hand-ins.
        own.name = ""
        known = self._exercises.get(own.exercise)
        shipped = {each.partition("/")[0] for each in known.files("starter")} if known else set()
        others = [each for each in children if each.source.rpartition("/")[2] not in shipped]
        return _Entry(name, source, children=[own, *others])

    def _lab(self, path: Path, name: str, source: str) -> _Entry:
        try:
            exercise = exercise_name(path)
        except ConfigurationError as error:
            return _Entry(name, source, "broken", problem=str(error))
        if exercise in self._exercises:
            return _Entry(name, source, "lab", path, exercise)
        problem = _("it is another exercise, {name}", name=exercise)
        return _Entry(name, source, "other", None, exercise, problem)

    def _unpacked(self, archive: Path, budget: UnpackBudget) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        for parts in unpack(archive, folder, self._wanted, budget):
            for depth, part in enumerate(parts[:_DEEPEST_FOLDER]):
                self._packed[folder.joinpath(*parts[:depth])].add(part)
        return folder

    def _inside(self, folder: Path) -> list[Path]:
        names = sorted({*os.listdir(folder), *self._packed.get(folder, ())})
        return [
            folder / name
            for name in names
            if not name.startswith((".", "~$"))
            and name not in _SKIPPED
            and re.sub(r"\.\d+\.bak$", "", str(folder / name)) not in self._outputs
        ]
