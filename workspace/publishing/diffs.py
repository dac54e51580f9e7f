"""Changes as a unified diff. Whatever is left out, the diff says so."""

import difflib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

from fumehood.workspace.paths.nodes import Change, Node

_LARGEST_FILE = 512 << 10
_LARGEST_DIFF = 1 << 20
_MAX_MATCHED_LINES = 20_000
_MATCHING_SECONDS = 2
_CONTEXT = 3

# Opens one side of a change to a file. Raises OSError if that must not, or cannot, be shown.
Opener = Callable[[Change], BinaryIO]


class _TimedMatcher(difflib.SequenceMatcher[str]):
    """Matching is cubic on hostile text. Out of time, it shows whole blocks as replaced."""

    deadline = 0.0

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        if time.thread_time() > self.deadline:
            return difflib.Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)


def unified_diff(changes: Sequence[Change], open_old: Opener, open_new: Opener) -> str:
    deadline = time.thread_time() + _MATCHING_SECONDS
    files = [change for change in changes if _shown(change.old) or _shown(change.new)]
    # What is lost comes first, so that a flood of new files cannot push it out of sight.
    files.sort(key=lambda change: change.old is None)
    pieces, size = [], 0
    for count, change in enumerate(files):
        if size > _LARGEST_DIFF:
            pieces.append(f"(the diff stops here: {len(files) - count} more files change)\n")
            break
        pieces.append("".join(_file_diff(change, open_old, open_new, deadline)))
        size += len(pieces[-1])
    kept = {change.path.rpartition("/")[0] for change in changes}
    emptied = (c for c in changes if c.old and c.old.kind == "folder" and c.path not in kept)
    notes = [f"(the empty folder {json.dumps(each.path)} is removed)\n" for each in emptied]
    return "".join(notes[:100] + pieces)


def _shown(node: Node | None) -> Node | None:
    return node if node and node.kind != "folder" else None


def _file_diff(
    change: Change, open_old: Opener, open_new: Opener, deadline: float
) -> Iterator[str]:
    old, new = _shown(change.old), _shown(change.new)
    name = change.path if change.path.isprintable() else json.dumps(change.path)
    yield f"--- {f'a/{name}' if old else '/dev/null'}\n+++ {f'b/{name}' if new else '/dev/null'}\n"
    if old and new and old.mode != new.mode and old.kind == new.kind:
        yield f"(mode {old.mode:o} becomes {new.mode:o})\n"
    try:
        before, after = _lines(open_old, change, old), _lines(open_new, change, new)
    except OSError:
        yield "(hidden, or no longer kept: contents not shown)\n"
        return
    if before is None or after is None:
        yield "(binary or above 512 KiB: contents not shown)\n"
        return
    # Only the middle is matched, with enough of the common ends to give it context.
    skipped = max(0, _common_length(before, after) - _CONTEXT)
    before, after = before[skipped:], after[skipped:]
    ending = max(0, _common_length(before[::-1], after[::-1]) - _CONTEXT)
    ending = min(ending, max(0, min(len(before), len(after)) - 2 * _CONTEXT))
    before, after = before[: len(before) - ending], after[: len(after) - ending]
    matcher = _TimedMatcher(None, before, after)
    matcher.deadline = deadline if max(len(before), len(after)) <= _MAX_MATCHED_LINES else 0
    for group in matcher.get_grouped_opcodes(_CONTEXT):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        old_range = _range(skipped + old_start, skipped + old_end)
        yield f"@@ -{old_range} +{_range(skipped + new_start, skipped + new_end)} @@\n"
        for tag, old_from, old_to, new_from, new_to in group:
            yield from _marked(" " if tag == "equal" else "-", before[old_from:old_to])
            yield from _marked("+", [] if tag == "equal" else after[new_from:new_to])


def _common_length(first: Sequence[str], second: Sequence[str]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def _lines(opener: Opener, change: Change, node: Node | None) -> list[str] | None:
    if node is None:
        return []
    if node.kind == "link":
        return [f"(a link to {json.dumps(node.content, ensure_ascii=False)})\n"]
    with opener(change) as file:
        data = file.read(_LARGEST_FILE + 1)
    if len(data) > _LARGEST_FILE or b"\0" in data:
        return None
    *whole, last = data.decode(errors="backslashreplace").split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])


def _marked(mark: str, lines: Sequence[str]) -> Iterator[str]:
    for line in lines:
        yield (
            mark + line if line.endswith("\n") else f"{mark}{line}\n\\ No newline at end of file\n"
        )


def _range(start: int, end: int) -> str:
    return f"{start + 1 if end > start else start},{end - start}"
