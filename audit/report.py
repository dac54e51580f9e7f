"""One self-contained HTML page. Its totals cover every selected call, its timeline the latest."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from fumehood.audit.export import WRAP_SUMMARY, arguments_text
from fumehood.audit.reading import LogReader
from fumehood.audit.records import Call, Checkpoint, entries, members, reason, strings, timestamp
from fumehood.audit.selection import Selection, Totals
from fumehood.audit.text import json_line, shorten, visible
from fumehood.language import MODEL_WRITTEN, _, current, glossed, term, translated

MAX_CALLS = 500
_MAX_ENTRIES = 20
_LONGEST_TEXT = 300
_LONGEST_BLOCK = 2000
_MAX_SUMMARIES, _MAX_DIFF_LINES = 10, 5000
# MAX_CALLS alone does not bound the page well, because each call's entry can be long.
_MAX_TIMELINE_BYTES = 4 << 20


def report_page(log: LogReader, selection: Selection, kept: Checkpoint | None = None) -> str:
    chain = log.verify(kept)
    totals = Totals()
    summaries: deque[Call] = deque(maxlen=_MAX_SUMMARIES)

    def counted() -> Iterator[list[int]]:
        for call in log.calls(selection):
            totals.add(call)
            if (call["tool"], call.get("origin")) == (WRAP_SUMMARY, "host"):
                summaries.appendleft(call)
            yield call["records"]

    environment = page_environment()
    timeline: list[str] = []
    room = _MAX_TIMELINE_BYTES
    # One call can take megabytes, so only record numbers are kept, and the calls are read again.
    latest = heapq.nlargest(MAX_CALLS, counted())
    draw = environment.get_template("parts.html").module.call_entry  # type: ignore[attr-defined]
    for call in (call for numbers in latest for call in log.calls_from(numbers)):
        entry = draw(call, chain)
        room -= len(entry.encode())
        if room < 0:
            break
        timeline.append(entry)
    return environment.get_template("report.html").render(
        language=current(),
        notice="" if current() == "en" else _(MODEL_WRITTEN),
        path=log.path,
        made=timestamp(datetime.now(UTC)),
        chain=chain,
        kept=kept,
        filters={name: value for name, value in selection._asdict().items() if value is not None},
        totals=totals,
        summaries=summaries,
        timeline=timeline[::-1],
    )


def page_environment() -> jinja2.Environment:
    """The templates for pages that show calls, in the current language."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "entries": entries,
        "fields": members,
        "strings": strings,
        "reason": reason,
        "arguments": arguments_text,
        "json": json_line,
        "block": _block,
        "diff": _diff,
        "number": "{:,}".format,
        "translated": _of_text(translated),
        "term": _of_text(term),
        "glossed": _of_text(glossed),
    }
    environment.globals |= {"most_entries": _MAX_ENTRIES, "_": _}
    return environment


def _of_text(function: Callable[[str], str]) -> Callable[[object], object]:
    """A damaged record may hold any value where text belongs."""
    return lambda value: function(value) if isinstance(value, str) else value


def _as_text(value: object) -> object:
    """Every value on the page passes through here, and is escaped afterwards."""
    if isinstance(value, Markup):  # The template has rendered this value already.
        return value
    if value is None or isinstance(value, jinja2.Undefined):
        return ""
    return visible(shorten(value if isinstance(value, str) else json_line(value), _LONGEST_TEXT))


def _block(text: object) -> Markup:
    """Escapes a longer text, and keeps its line breaks."""
    return escape("\n".join(map(visible, shorten(str(text), _LONGEST_BLOCK).split("\n"))))


def _diff(text: object) -> Markup:
    """Escapes a unified diff, and gives each line the class for its colour."""
    lines = str(text).rstrip("\n").split("\n")
    if len(lines) > _MAX_DIFF_LINES:
        lines[_MAX_DIFF_LINES:] = [f"({len(lines) - _MAX_DIFF_LINES:,} more lines)"]
    tones = {"+": "good", "-": "bad", "@": "host"}
    return Markup("\n").join(
        Markup('<span class="{}">{}</span>').format(
            "file" if line.startswith(("--- ", "+++ ")) else tones.get(line[:1], ""),
            visible(line.expandtabs()),
        )
        for line in lines
    )
