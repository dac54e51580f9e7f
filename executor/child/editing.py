"""Replaces exact text. Where that fails, the message says what would succeed."""

import itertools
import json
import re

_MAX_PLACES = 10
_LONGEST_QUOTE = 1500
_MAX_COMPARED_LINES = 20_000


def replaced(text: str, old: str, new: str, *, everywhere: bool) -> tuple[str, int]:
    """The new text and the number of replacements. Raises ValueError.

    Models write a line ending as LF, so there it stands for the ending that the file has.
    """
    searched = text if "\r" in old else text.replace("\r\n", "\n")
    count = searched.count(old)
    if not count:
        raise ValueError(f"`old` has 0 matches, and must match exactly. {_advice(text, old)}")
    if old == new:
        raise ValueError("`old` and `new` are the same, so nothing would change")
    starts = [searched.index(old)]
    while len(starts) < _MAX_PLACES and searched.find(old, starts[-1] + 1) >= 0:
        # Matches that overlap count too, because the model might mean either.
        starts.append(searched.index(old, starts[-1] + 1))
    if len(starts) > 1 and not everywhere:
        lines = ", ".join(dict.fromkeys(str(_line_at(searched, start)) for start in starts))
        later = " and later" if count > len(starts) else ""
        raise ValueError(
            f"`old` has {max(count, len(starts))} matches, at lines {lines}{later}. "
            "Add the lines around the one that you mean, or set replace_all"
        )
    is_about_endings = old.replace("\r", "") == new.replace("\r", "")
    if "\r\n" not in text or ("\r" in old and is_about_endings):
        return text.replace(old, new), count
    return _with_own_endings(text, searched.split(old), old, new), count


def _with_own_endings(text: str, kept_parts: list[str], old: str, new: str) -> str:
    """Joins the parts with `new`, giving each LF the ending of the line that it stands on."""
    endings = re.findall(r"\r?\n", text)

    def restored(part: str, first: int, last: int) -> str:
        lines = (min(line, last, len(endings) - 1) for line in itertools.count(first))
        return re.sub(r"\r?\n", lambda found: max(found[0], endings[next(lines)], key=len), part)

    pieces, line = [], 0
    for part in kept_parts:
        pieces.append(part if "\r" in old else restored(part, line, len(endings)))
        line += part.count("\n")
        pieces.append(restored(new, line, line + old[:-1].count("\n")))
        line += old.count("\n")
    return "".join(pieces[:-1])


def _advice(text: str, old: str) -> str:
    if span := _but_for_blanks(text, old):
        return f"Only spaces, tabs or line endings differ. {_quoted(text, *span)}"
    if span := _most_alike(text, old):
        return f"The nearest text differs. {_quoted(text, *span)}"
    return "Nothing in the file is like it; read the file again"


def _but_for_blanks(text: str, old: str) -> tuple[int, int] | None:
    wanted = "".join(old.split())
    skipped = "".join(text.split()).find(wanted)
    if not wanted or skipped < 0:
        return None
    before = re.compile(rf"(?:\s*+\S){{{skipped}}}+\s*+").match(text)
    assert before is not None
    match = re.compile(rf"(?:\s*+\S){{{len(wanted)}}}+").match(text, before.end())
    return match.span() if match else None


def _most_alike(text: str, old: str) -> tuple[int, int] | None:
    """As many lines as `old` has, around the line that is most like its longest."""
    import difflib

    wanted, lines = old.split("\n"), text.split("\n", _MAX_COMPARED_LINES)[:_MAX_COMPARED_LINES]
    longest = max(wanted, key=lambda line: len(line.strip()))
    starts = [line.strip()[:200] for line in lines]
    close = difflib.get_close_matches(longest.strip()[:200], starts, 1)
    if not close:
        return None
    first = max(0, starts.index(close[0]) - wanted.index(longest))
    start = sum(len(line) + 1 for line in lines[:first])
    return start, start + len("\n".join(lines[first : first + len(wanted)]))


def _quoted(text: str, start: int, end: int) -> str:
    """Quotes the span with its indentation, since indentation is the usual difference."""
    line_start = text.rfind("\n", 0, start) + 1
    start = line_start if not text[line_start:start].strip() else start
    # The dots tell redaction that a secret may be cut short there.
    before = "..." if start > line_start else ""
    after = "..." if end - start > _LONGEST_QUOTE else ""
    quote = json.dumps(before + text[start:end][:_LONGEST_QUOTE] + after, ensure_ascii=False)
    return f"From line {_line_at(text, start)}, the file has: {quote}"


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
