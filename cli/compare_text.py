"""The comparison for a terminal, in 80 columns."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from fumehood.audit.text import shorten
from fumehood.cli import compare_words as words
from fumehood.cli.display import padded, wrapped
from fumehood.labs.tables import Comparison, Matrix
from fumehood.language import _

Paint = Callable[[str, str], str]
_COLOURS = {"rejected": "green", "blocked": "green", "open": "red", "error": "red"}
_TITLE_WIDTH = 26
_CELL_WIDTH = 11
_MAX_COLUMNS = 5


def render(comparison: Comparison, paint: Paint) -> str:
    lines: list[str] = []
    for heading, introduction, table in words.sections(comparison):
        lines += [paint(heading, "bold"), "", *_wrapped(introduction), ""]
        for first in range(0, len(table.columns), _MAX_COLUMNS):
            lines += [*_grid(table, slice(first, first + _MAX_COLUMNS), paint), ""]
        for name, column in zip(words.names(table), table.columns, strict=True):
            lines += _wrapped(f"{name}: {words.described(column)}", hanging=True)
        for note in [*map(_, table.notes), *_errors(table)]:
            lines += _wrapped(note, hanging=True)
        lines.append("")
    lines += _mechanisms(comparison.platforms, paint)
    lines += [padded(_(verdict), 10) + text for verdict, text in words.legend(comparison).items()]
    lines += words.notices()
    return "\n".join(lines) + "\n"


def _grid(table: Matrix, shown: slice, paint: Paint) -> Iterator[str]:
    facts = zip(*map(words.facts, table.columns[shown]), strict=True)
    for texts in (words.names(table)[shown], *facts):
        for parts in zip_longest(*map(_heading, texts), fillvalue=""):
            yield _line("", parts)
    group = ""
    for row in table.rows:
        if row.group != group:
            group = row.group
            yield paint(_(group), "bold")
        yield _line(
            _(row.title),
            [
                paint(_(cell.verdict), _COLOURS.get(cell.verdict, "yellow"))
                for cell in row.cells[shown]
            ],
        )


def _heading(text: str) -> list[str]:
    return wrapped(shorten(text, 2 * _CELL_WIDTH), room=_CELL_WIDTH - 1)


def _line(title: str, cells: Sequence[str]) -> str:
    return (
        padded(title, _TITLE_WIDTH) + "".join(padded(each, _CELL_WIDTH) for each in cells)
    ).rstrip()


def _errors(table: Matrix) -> Iterator[str]:
    for row in table.rows:
        for name, cell in zip(words.names(table), row.cells, strict=True):
            if cell.verdict == "error":
                yield _(
                    "Error in {column}, {row}: {detail}",
                    column=name,
                    row=row.title,
                    detail=cell.detail,
                )


def _mechanisms(table: Matrix, paint: Paint) -> Iterator[str]:
    """Once for each platform and backend, however many machines share them."""
    kinds = {(column.name, column.backend): index for index, column in enumerate(table.columns)}
    for (name, backend), index in kinds.items():
        yield from (
            paint(line, "bold")
            for line in _wrapped(_("Mechanisms: {name}, {backend}", name=name, backend=backend))
        )
        for row in table.rows:
            yield f"  {padded(_(row.title), _TITLE_WIDTH)}{_(row.cells[index].mechanism)}"
        yield ""


def _wrapped(text: str, *, hanging: bool = False) -> list[str]:
    return wrapped(text, indent=2 * hanging)
