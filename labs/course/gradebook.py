"""A term in one table, and its written answers on one page."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path

from fumehood.audit.report import page_environment
from fumehood.labs.course.collecting import HandIn
from fumehood.labs.course.exercise import Exercise
from fumehood.labs.course.hand_in import whole
from fumehood.labs.course.marking import Marked, most_failed
from fumehood.labs.course.names import name_key
from fumehood.labs.course.own_marks import COMPUTED, LEARNER, Cell, OwnMarks, is_added, row_key
from fumehood.language import _, current


@dataclass
class Learner:
    """All that one person handed in."""

    name: str
    # By exercise, with the best first.
    work: dict[str, list[Marked]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def learners_of(marks: Sequence[Marked], unusable: Sequence[HandIn]) -> list[Learner]:
    # One name with the same exercise in two groups is two people.
    groups = defaultdict(set)
    for each in (marked.hand_in for marked in marks):
        groups[name_key(each.owner), each.exercise].add(each.group)
    namesakes = {name for (name, _exercise), found in groups.items() if len(found) > 1}
    learners: dict[str, Learner] = {}

    def learner(hand_in: HandIn) -> Learner:
        name = hand_in.owner
        if name_key(name) in namesakes and hand_in.group:
            name = f"{hand_in.group}/{name}"
        found = learners.setdefault(name_key(name), Learner(name))
        if hand_in.unmarked:
            found.problems.append(_("not marked: {names}", names=", ".join(hand_in.unmarked)))
        return found

    for marked in sorted(marks, key=lambda each: (-each.mark.points, bool(each.mark.problem))):
        learner(marked.hand_in).work.setdefault(marked.mark.exercise, []).append(marked)
    for each in unusable:
        learner(each).problems.append(f"{each.source}: {each.problem}")
    return [learners[key] for key in sorted(learners)]


def table(learners: Sequence[Learner], exercises: Sequence[str], own: OwnMarks) -> list[list[Cell]]:
    """The headings, then a row for each learner. An empty cell is work that was not marked."""
    out_of = {name: work[0].mark.out_of for each in learners for name, work in each.work.items()}
    extra = [each for each in own.columns if each not in exercises]
    known = {row_key(each.name) for each in learners}
    absent = [
        Learner(str(row[LEARNER]), problems=[_("no hand-in has this name")])
        for key, row in own.rows.items()
        if key not in known
    ]
    rows: list[list[Cell]] = [[LEARNER, *exercises, *extra, *COMPUTED]]
    for learner in (*learners, *absent):
        given = own.rows.get(row_key(learner.name), {})
        best = {name: work[0].mark for name, work in learner.work.items()}
        earned = {name: mark.points for name, mark in best.items() if not mark.problem}
        cells = [given.get(name, earned.get(name)) for name in exercises]
        points = _sum(cells)
        total = points + _sum([given.get(name) for name in extra if is_added(name)])
        replaced = [
            _("{name}: your own mark counts", name=each) for each in exercises if each in given
        ]
        notes = " | ".join([*replaced, *remarks(learner)])
        cells += map(given.get, extra)
        rows.append([learner.name, *cells, points, sum(out_of.values()), total, notes])
    return rows


def remarks(learner: Learner) -> Iterator[str]:
    for name, work in sorted(learner.work.items()):
        notes = [note for each in work for note in (each.mark.problem, *each.mark.notes) if note]
        if len(work) > 1:
            sources = ", ".join(f"{each.mark.source} ({each.mark.points})" for each in work)
            notes.append(_("the best of several hand-ins counts: {names}", names=sources))
        yield from (f"{name}: {note}" for note in dict.fromkeys(notes))
    yield from learner.problems


def answers_page(learners: Sequence[Learner], exercises: Sequence[Exercise]) -> str:
    sections = []
    for exercise in exercises:
        rows = [(each.name, work) for each in learners for work in each.work.get(exercise.name, ())]
        failed = most_failed(counted(learners, exercise.name))
        sections.append((replace(exercise, language=current()), failed, rows))
    environment = page_environment(_)
    environment.filters["whole"] = whole
    template = Path(__file__).with_name("gradebook.html").read_text("utf-8")
    return environment.from_string(template).render(sections=sections, language=current())


def counted(learners: Sequence[Learner], exercise: str) -> list[Marked]:
    """Each learner's best hand-in of the exercise."""
    return [each.work[exercise][0] for each in learners if exercise in each.work]


def _sum(cells: Sequence[Cell]) -> Decimal:
    return sum((Decimal(each) for each in cells if isinstance(each, int | Decimal)), Decimal())
