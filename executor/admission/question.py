"""The text of an approval question. However a model pads its arguments, they stay in sight."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from fumehood.audit.text import json_line, visible
from fumehood.executor.policy.sockets import host_service
from fumehood.language import _

# Blanks other than the plain space, and characters that are drawn as nothing.
_LOOKS_BLANK = (
    r"[\xa0\u034f\u115f\u1160\u1680\u17b4\u17b5\u180b-\u180d\u2000-\u200a\u202f\u205f\u2800\u3000"
    r"\u3164\ufe00-\ufe0f\uffa0\ufff9-\ufffc\U0001d159\U000e0100-\U000e01ef]"
)
_REPEATED = r"(\\u[0-9a-f]{4}|\\[nrt]| )\1{39,}+"
# A small terminal shows this much above the prompt.
_ROWS, _COLUMNS = 12, 80
_LONGEST_VALUE, _LONGEST_COMMAND, _MAX_LISTED = 140, 70, 8


def question(
    heading: str,
    arguments: Mapping[str, object],
    details: Iterable[str],
    summary: Callable[[], Iterable[str]],
    mask: Callable[[str], str],
) -> str:
    """The whole question. If it would scroll, a short form with `summary` is added at its end."""

    def shown(line: str) -> str:
        return _without_padding(visible(mask(line).expandtabs()))

    values = [shown(f"  {json_line(name)[1:-1]} = {json_line(v)}") for name, v in arguments.items()]
    lines = [shown(heading), *values, *(shown(f"  {each}") for each in details)]
    if sum(1 + len(line.encode()) // _COLUMNS for line in lines) > _ROWS:
        short_heading = _shorten_middle(shown(heading), _LONGEST_VALUE)
        lines.append(_("In short: {heading}", heading=short_heading))
        points = (_shorten_middle(shown(f"  {each}"), _LONGEST_COMMAND) for each in summary())
        lines += _first_few(list(dict.fromkeys(points)))
        lines += _first_few([_shorten_middle(line, _LONGEST_VALUE) for line in values])
    return "\n".join(lines)


def socket_details(entries: Iterable[str]) -> Iterator[str]:
    for entry in entries:
        yield _("it can use the socket {path}; what it does there cannot be undone", path=entry)
        if host_service(entry, os.path.realpath(os.path.expandvars(entry))):
            yield _(
                "THAT SOCKET GIVES FULL CONTROL OF THIS MACHINE: it can run anything outside the "
                "sandbox"
            )


def _without_padding(line: str) -> str:
    line = re.sub(_LOOKS_BLANK, lambda found: json.dumps(found[0])[1:-1], line)
    return re.sub(_REPEATED, lambda run: f"[{len(run[0]) // len(run[1])} x '{run[1]}']", line)


def _shorten_middle(line: str, length: int) -> str:
    if len(line) <= length:
        return line
    return f"{line[: length // 2]} [{len(line) - length} more] {line[-length // 2 :]}"


def _first_few(lines: list[str]) -> Iterator[str]:
    yield from lines[:_MAX_LISTED]
    if len(lines) > _MAX_LISTED:
        hidden = len(lines) - _MAX_LISTED
        yield "  " + _("and {count} more, which are only shown above", count=hidden)
