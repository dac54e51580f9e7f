"""A term in one table, and its written answers on one page."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path

from fumehood.audit.report import page_environment
from fumehood.audit.text import shorten
from fumehood.labs.course.collecting import HandIn
from fumehood.labs.course.exercise import Exercise
from fumehood.labs.course.hand_in import whole
from fumehood.labs.course.marking import Marked, most_failed
from fumehood.labs.course.names import mentions, name_key
from fumehood.labs.course.own_marks import (
    LEARNER,
    NOTES,
    RECORD,
    SUMS,
    Cell,
    OwnMarks,
    is_added,
    number,
    record_of,
    row_key,
)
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
            found.problems.append(
                _("not marked: {names}", names=shorten(", ".join(hand_in.unmarked), 200))
            )
        return found

    for marked in sorted(marks, key=lambda each: (-each.mark.points, bool(each.mark.problem))):
        learner(marked.hand_in).work.setdefault(marked.mark.exercise, []).append(marked)
    for each in unusable:
        learner(each).problems.append(f"{each.source}: {each.problem}")
    for one, other in itertools.permutations(learners.values(), 2):
        if mentions(one.name, other.name) and not one.work.keys() & other.work.keys():
            one.problems.append(_("may be the same learner as {name}", name=other.name))
            other.problems.append(_("may be the same learner as {name}", name=one.name))
    return [learners[key] for key in sorted(learners)]


def table(learners: Sequence[Learner], exercises: Sequence[str], own: OwnMarks) -> list[list[Cell]]:
    """The headings, then a row for each learner. An empty cell is work that was not marked."""
    out_of = {name: work[0].mark.out_of for each in learners for name, work in each.work.items()}
    extra = [each for each in own.columns if each not in exercises] or [_("mark"), _("comment")]
    if any(NOTES in row for row in own.rows.values()) and _("comment") not in extra:
        extra.append(_("comment"))
    known = {row_key(each.name) for each in learners}
    absent = [
        Learner(row[LEARNER], problems=[_("no hand-in has this name")])
        for key, row in own.rows.items()
        if key not in known
    ]
    headings = [LEARNER, *exercises, *extra, *SUMS, NOTES, RECORD]
    rows: list[list[Cell]] = [list(headings)]
    for learner in (*learners, *absent):
        typed = own.rows.get(row_key(learner.name), {})
        row = _row(learner, exercises, sum(out_of.values()), typed)
        rows.append([row.get(each) for each in headings])
    return rows


def _row(
    learner: Learner, exercises: Sequence[str], out_of: int, typed: Mapping[str, str]
) -> dict[str, Cell]:
    """A cell that the teacher typed stays, and counts in place of the program's."""
    own: dict[str, Cell] = {each: text for each, text in typed.items() if each != LEARNER}
    if changed_notes := own.pop(NOTES, None):  # The notes are renewed, so an edit moves out.
        own[_("comment")] = f"{own.get(_('comment'), '')} {changed_notes}".strip()
    notes = []
    for column, text in own.items():
        if column in (*exercises, *SUMS) or is_added(column):
            if (value := number(text)) is None:
                notes.append(_("{name}: this is not a number, so it counts as 0", name=column))
            else:
                own[column] = value
    marks = (work[0].mark for work in learner.work.values())
    written: dict[str, Cell] = {mark.exercise: mark.points for mark in marks if not mark.problem}
    written["points"] = _sum((written | own).get(name) for name in exercises)
    written["out_of"] = out_of
    added = [cell for column, cell in own.items() if is_added(column) and column not in exercises]
    written["total"] = _sum([(written | own)["points"], *added])
    for column in filter(own.__contains__, list(written)):
        points = written.pop(column)
        notes.append(_("{name}: your mark counts, not {points}", name=column, points=points))
    written |= {LEARNER: learner.name, NOTES: " | ".join([*notes, *remarks(learner)])}
    return written | own | {RECORD: record_of(written)}


def remarks(learner: Learner) -> Iterator[str]:
    for name, work in sorted(learner.work.items()):
        notes = [note for each in work for note in (each.mark.problem, *each.mark.notes) if note]
        # An unusable file costs every point, often for a slip such as its encoding.
        title, failed = _("your files work") + ": ", work[0].mark.failed
        notes += [each.removeprefix(title) for each in failed if each.startswith(title)]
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
    environment = page_environment()
    environment.filters["whole"] = whole
    template = Path(__file__).with_name("gradebook.html").read_text("utf-8")
    return environment.from_string(template).render(sections=sections, language=current())


def counted(learners: Sequence[Learner], exercise: str) -> list[Marked]:
    """Each learner's best hand-in of the exercise."""
    return [each.work[exercise][0] for each in learners if exercise in each.work]


def _sum(cells: Iterable[Cell]) -> Decimal:
    return sum((number(each) or Decimal() for each in cells), Decimal())
