"""The comparison for a terminal, in 80 columns."""

import textwrap
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from fumehood.audit.text import shorten, visible
from fumehood.cli import compare_words as words
from fumehood.cli.display import WIDTH
from fumehood.labs.tables import Comparison, Matrix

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
        for note in [*table.notes, *_errors(table)]:
            lines += _wrapped(note, hanging=True)
        lines.append("")
    lines += _mechanisms(comparison.platforms, paint)
    lines += [f"{verdict:<10}{meaning}" for verdict, meaning in words.legend(comparison).items()]
    return "\n".join(lines) + "\n"


def _grid(table: Matrix, shown: slice, paint: Paint) -> Iterator[str]:
    columns = table.columns[shown]
    backends = [column.backend or "" for column in columns]
    for texts in (words.names(table)[shown], backends, [column.basis for column in columns]):
        for parts in zip_longest(*map(_heading, texts), fillvalue=""):
            yield _line("", [part.ljust(_CELL_WIDTH) for part in parts])
    group = ""
    for row in table.rows:
        if row.group != group:
            group = row.group
            yield paint(group, "bold")
        yield _line(
            row.title,
            [
                paint(cell.verdict, _COLOURS.get(cell.verdict, "yellow"))
                + " " * (_CELL_WIDTH - len(cell.verdict))
                for cell in row.cells[shown]
            ],
        )


def _heading(text: str) -> list[str]:
    """ASCII alone, so that a report's own words cannot shift the columns."""
    plain = visible(text).encode("ascii", "replace").decode()
    return textwrap.wrap(shorten(plain, 2 * _CELL_WIDTH), _CELL_WIDTH - 1)


def _line(title: str, cells: Sequence[str]) -> str:
    return (title.ljust(_TITLE_WIDTH) + "".join(cells)).rstrip()


def _errors(table: Matrix) -> Iterator[str]:
    for row in table.rows:
        for name, cell in zip(words.names(table), row.cells, strict=True):
            if cell.verdict == "error":
                yield f"Error in {name}, {row.title}: {cell.detail}"


def _mechanisms(table: Matrix, paint: Paint) -> Iterator[str]:
    """Once for each platform and backend, however many machines share them."""
    kinds = {(column.name, column.backend): index for index, column in enumerate(table.columns)}
    for (name, backend), index in kinds.items():
        yield from (paint(line, "bold") for line in _wrapped(f"Mechanisms: {name}, {backend}"))
        for row in table.rows:
            yield f"  {row.title:<{_TITLE_WIDTH}}{row.cells[index].mechanism}"
        yield ""


def _wrapped(text: str, *, hanging: bool = False) -> list[str]:
    has_wide = any(unicodedata.east_asian_width(character) in "WF" for character in text)
    return textwrap.wrap(
        visible(text),
        WIDTH // 2 if has_wide else WIDTH,
        subsequent_indent="  " if hanging else "",
        break_on_hyphens=False,
    )
