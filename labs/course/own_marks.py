"""Reads back what a teacher typed into the gradebook, after a spreadsheet saved it. Pure.

Each row's last cell records what the program wrote in that row. Any other filled cell is the
teacher's. The record is in the row so that it survives sorting, copying and renaming the file.
"""

import csv
import hashlib
import io
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from fumehood.audit.export import spreadsheet_cell
from fumehood.executor.errors import ConfigurationError
from fumehood.labs.course.names import name_key
from fumehood.labs.course.reading import decode_any
from fumehood.language import _

LEARNER, NOTES, RECORD = "learner", "notes", "automatic"
SUMS = ("points", "out_of", "total")
_FIXED = (LEARNER, *SUMS, NOTES, RECORD)
_ADDED = re.compile(r"marks?(?![a-z])|评分", re.IGNORECASE)
# Excel saves a long student number as 2.02401E+11, and "?" for a letter that its code page lacks.
_SPOILED_NAME = re.compile(r"[\d.,]+E\+\d+|.*\?.*")
Cell = str | Decimal | int | None


class OwnMarks(NamedTuple):
    """The teacher's part of a gradebook."""

    # The headings that are not the gradebook's fixed ones.
    columns: Sequence[str] = ()
    # By `row_key`: the learner's name, and the cells that the teacher filled or changed.
    rows: Mapping[str, Mapping[str, str]] = {}
    # The exercises whose points the program had written.
    marked: Collection[str] = ()
    # The rows above the headings, such as a title.
    above: Sequence[Sequence[str]] = ()
    delimiter: str = ","
    is_encoding_guessed: bool = False


def is_added(column: str) -> bool:
    """Only a column that says so counts, or a student number would be added to the total."""
    return bool(_ADDED.match(column))


def row_key(learner: str) -> str:
    """Equal for a name and what a spreadsheet saves of it, which has no zeros before a number."""
    key = name_key(spreadsheet_cell(learner)[1:-1].lstrip("'"))
    return key.lstrip("0") if key.isdigit() else key


def number(cell: Cell) -> Decimal | None:
    if not isinstance(cell, str):
        return None if cell is None else Decimal(cell)
    plain = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").removeprefix("'")
    # A comma before three digits may part thousands, so it is not read as a decimal comma.
    if re.fullmatch(r"[+-]?(\d{1,6}(\.\d+|,\d\d?)?|\.\d+)", plain):
        return Decimal(plain.replace(",", "."))
    return None


def record_of(written: Mapping[str, Cell]) -> str:
    """The last cell of a row, given the cells that the program filled. It is plain ASCII."""
    cells = {**written, NOTES: _digest(spreadsheet_cell(written[NOTES]))}
    return urlencode({column: cell for column, cell in cells.items() if cell is not None})


def read_own_marks(file: str, content: bytes, exercises: Collection[str]) -> OwnMarks:
    delimiter, lines, start = _table_in(file, content)
    first, header = lines[start]
    known = {name_key(each): each for each in (*_FIXED, *exercises)}
    header = [known.get(name_key(each), each) for each in header]
    for column in filter(None, header):
        if header.count(column) > 1:
            raise _error(file, first, _("rename or remove the column {name}", name=column))
    if RECORD not in header and set(SUMS) & set(header):
        reason = _(
            "without the column automatic, your marks cannot be told from the program's; name "
            "another --output, or delete points, out_of and total to make every mark your own"
        )
        raise _error(file, first, reason)
    rows: dict[str, dict[str, str]] = {}
    marked: set[str] = set()
    for line, cells in lines[start + 1 :]:
        if any(text and not any(header[place : place + 1]) for place, text in enumerate(cells)):
            raise _error(file, line, _("a cell has no heading above it"))
        given = {column: text for column, text in zip(header, cells, strict=False) if text}
        record = dict(parse_qsl(given.pop(RECORD, "")))
        name = given.pop(LEARNER, "")
        if _SPOILED_NAME.fullmatch(name):
            name = record.get(LEARNER, name)
        key = row_key(name)
        if not name or key in rows:
            raise _error(file, line, _("each row needs a learner, and each learner one row"))
        marked |= set(record) & set(given)
        typed = {each: text for each, text in given.items() if _is_typed(each, text, record)}
        rows[key] = {LEARNER: name, **typed}
    columns = [each for each in header if each and each not in _FIXED]
    above = [cells for _line, cells in lines[:start]]
    is_guessed = "\ufffd" in content.decode(errors="replace")
    return OwnMarks(columns, rows, marked - set(_FIXED), above, delimiter, is_guessed)


def _is_typed(column: str, text: str, record: Mapping[str, str]) -> bool:
    if column not in record:
        return True
    if column == NOTES:
        return _digest(text) != record[NOTES]
    return number(text) != number(record[column])


def _digest(text: str) -> str:
    """Ignores spaces and punctuation, which a spreadsheet may change as it saves."""
    return hashlib.sha256(re.sub(r"\W", "", text).encode()).hexdigest()[:8]


def _table_in(file: str, content: bytes) -> tuple[str, list[tuple[int, list[str]]], int]:
    """The delimiter, each filled row with its line's number, and the index of the headings."""
    text = decode_any(content)
    for delimiter in ",;\t":
        stream = io.StringIO(text, newline="")
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
        rows: list[tuple[int, list[str]]] = []
        start = None
        try:
            for row in reader:
                cells = [re.sub(r"\s*[\r\n]\s*", " ", cell).strip() for cell in row]
                if start is None and LEARNER in map(name_key, cells):
                    start = len(rows)
                if any(cells):
                    rows.append((reader.line_num, cells))
        except csv.Error as error:
            if start is not None:  # Before the headings, it may only be the wrong delimiter.
                raise _error(file, reader.line_num, str(error)) from None
        if start is not None:
            return delimiter, rows, start
    raise ConfigurationError(_("{file} has no column named learner", file=file))


def _error(file: str, line: int, reason: str) -> ConfigurationError:
    return ConfigurationError(
        _("{file}, line {line}: {reason}", file=file, line=line, reason=reason)
    )
