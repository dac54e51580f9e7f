"""The comparison as Markdown, with GitHub's tables."""

import html
import re
from collections.abc import Iterable, Iterator

from fumehood.audit.text import visible
from fumehood.cli import compare_words as words
from fumehood.labs.tables import Column, Comparison, Matrix, Score
from fumehood.language import _

# Inline markup, and what makes a bare address into a link. No foreign text starts a line.
_MARKUP = re.compile(r"[\\`*_\[\]|~$@]|:(?=//)|(?<=www)\.", re.IGNORECASE)


def render(comparison: Comparison) -> str:
    lines: list[str] = []
    for heading, introduction, table in words.sections(comparison):
        lines += [f"## {heading}", "", introduction, "", *_grid(table), ""]
        for name, column in zip(words.names(table), table.columns, strict=True):
            lines.append(f"- **{_text(name)}**: {_text(words.described(column))}")
        lines += [*(f"- {_text(_(note))}" for note in table.notes), ""]
    lines += ["## " + _("Key"), ""]
    lines += [f"- **{_(verdict)}**: {text}" for verdict, text in words.legend(comparison).items()]
    lines += [f"\n{notice}" for notice in words.notices()]
    return "\n".join(lines) + "\n"


def _grid(table: Matrix) -> Iterator[str]:
    named = zip(words.names(table), table.columns, strict=True)
    yield _row(_("Attempt"), (_text(f"{name} ({words.label(column)})") for name, column in named))
    yield _row("---", ["---"] * len(table.columns))
    group = ""
    for row in table.rows:
        if row.group != group:
            group = row.group
            yield _row(f"*{_(group)}*", [""] * len(table.columns))
        yield _row(_text(_(row.title)), map(_cell, row.cells, table.columns))


def _cell(cell: Score, column: Column) -> str:
    detail = f" ({_(cell.detail)})" if cell.detail else ""
    mechanism = f": {_(cell.mechanism)}" if cell.mechanism else ""
    emphasis = "*" if column.basis == "expected" else "**"
    return f"{emphasis}{words.verdict(cell, column)}{emphasis}{_text(detail + mechanism)}"


def _row(title: str, cells: Iterable[str]) -> str:
    return f"| {' | '.join([title, *cells])} |"


def _text(text: str) -> str:
    return html.escape(_MARKUP.sub(r"\\\g<0>", visible(text)), quote=False)
