"""The comparison for a terminal, in 80 columns."""

import math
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
        lines += [paint(heading, "bold"), "", *wrapped(introduction), ""]
        count = len(table.columns)
        width = math.ceil(count / math.ceil(count / _MAX_COLUMNS))  # Six make two grids of three.
        for first in range(0, count, width):
            lines += [*_grid(table, slice(first, first + width), paint), ""]
        for name, column in zip(words.names(table), table.columns, strict=True):
            lines += wrapped(f"{name}: {words.described(column)}", indent=2)
        for note in [*map(_, table.notes), *_errors(table)]:
            lines += wrapped(note, indent=2)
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
        cells = []
        for cell, column in zip(row.cells[shown], table.columns[shown], strict=True):
            text, colour = words.verdict(cell, column), _COLOURS.get(cell.verdict, "yellow")
            cells.append(text if column.basis == "expected" else paint(text, colour))
        yield _line(_(row.title), cells)


def _heading(text: str) -> list[str]:
    return wrapped(shorten(text, 2 * _CELL_WIDTH), room=_CELL_WIDTH - 1)


def _line(title: str, cells: Sequence[str]) -> str:
    line = padded(title, _TITLE_WIDTH) + "".join(padded(each, _CELL_WIDTH) for each in cells)
    return line.rstrip()


def _errors(table: Matrix) -> Iterator[str]:
    for row in table.rows:
        for name, column, cell in zip(words.names(table), table.columns, row.cells, strict=True):
            if cell.verdict == "error":
                where = f"{name} ({column.backend})" if column.backend else name
                values = {"column": where, "row": row.title, "detail": cell.detail}
                yield _("Error in {column}, {row}: {detail}", **values)


def _mechanisms(table: Matrix, paint: Paint) -> Iterator[str]:
    """Lists the mechanisms once for each platform and backend, however many machines share them."""
    kinds = {(column.name, column.backend): index for index, column in enumerate(table.columns)}
    for (name, backend), index in kinds.items():
        for line in wrapped(_("Mechanisms: {name}, {backend}", name=name, backend=backend)):
            yield paint(line, "bold")
        for row in table.rows:
            yield f"  {padded(_(row.title), _TITLE_WIDTH)}{_(row.cells[index].mechanism)}"
        yield ""
