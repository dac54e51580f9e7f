"""Reads the teacher's own marks, from a CSV file that a spreadsheet saved. Pure."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection
from decimal import Decimal
from typing import NamedTuple

from fumehood.audit.export import spreadsheet_cell
from fumehood.executor.errors import ConfigurationError
from fumehood.labs.course.names import name_key
from fumehood.labs.course.reading import decode
from fumehood.language import _

LEARNER = "learner"
# The gradebook's last columns, which it works out itself.
COMPUTED = ("points", "out_of", "total", "notes")
_ADDED = re.compile(r"marks?(?![a-z])|评分", re.IGNORECASE)
Cell = str | Decimal | int | None


class OwnMarks(NamedTuple):
    """The columns after `learner`, and the filled cells of each row by `row_key`."""

    columns: list[str]
    rows: dict[str, dict[str, Cell]]


def is_added(column: str) -> bool:
    """Only a column that says so counts, or a student number would be added to the total."""
    return bool(_ADDED.match(column))


def row_key(learner: str) -> str:
    """Equal for a name and what a spreadsheet saves of it, which has no zeros before a number."""
    key = name_key(spreadsheet_cell(learner)[1:-1].lstrip("'"))
    return key.lstrip("0") if key.isdigit() else key


def read_own_marks(file: str, content: bytes, exercises: Collection[str]) -> OwnMarks:
    (first, header), *lines = table_in(file, content)
    known = {name_key(each): each for each in (LEARNER, *COMPUTED, *exercises)}
    header = [known.get(name_key(each), each) for each in header]
    for column in filter(None, header):
        if column in COMPUTED or header.count(column) > 1:
            raise _error(file, first, _("rename or remove the column {name}", name=column))
    rows: dict[str, dict[str, Cell]] = {}
    for line, cells in lines:
        if any(text and not any(header[place : place + 1]) for place, text in enumerate(cells)):
            raise _error(file, line, _("a cell has no heading above it"))
        given = {column: text for column, text in zip(header, cells, strict=False) if text}
        if LEARNER not in given or row_key(given[LEARNER]) in rows:
            raise _error(file, line, _("each row needs a learner, and each learner one row"))
        row = rows[row_key(given[LEARNER])] = dict(given)
        for column, text in given.items():
            if is_added(column) or column in exercises:
                row[column] = _number(file, line, column, text)
    return OwnMarks([each for each in header if each and each != LEARNER], rows)


def table_in(file: str, content: bytes) -> list[tuple[int, list[str]]]:
    """The filled rows from the headings on, each with its line's number."""
    text = decode(file, content)
    for delimiter in ",;\t":
        stream = io.StringIO(text)
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
        rows: list[tuple[int, list[str]]] = []
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells) and (rows or LEARNER in map(name_key, cells)):
                    rows.append((reader.line_num, cells))
        except csv.Error as error:
            if rows:  # Before the headings are found, it may only be the wrong delimiter.
                raise _error(file, reader.line_num, str(error)) from None
        if rows:
            return rows
    raise ConfigurationError(_("{file} has no column named learner", file=file))


def _number(file: str, line: int, column: str, text: str) -> Decimal:
    plain = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    # A comma before three digits may part thousands, so it is not read as a decimal comma.
    if not re.fullmatch(r"[+-]?(\d{1,6}(\.\d+|,\d\d?)?|\.\d+)", plain):
        reason = _("{column} must be a number or empty, not {text!r}", column=column, text=text)
        raise _error(file, line, reason)
    return Decimal(plain.replace(",", "."))


def _error(file: str, line: int, reason: str) -> ConfigurationError:
    return ConfigurationError(
        _("{file}, line {line}: {reason}", file=file, line=line, reason=reason)
    )
