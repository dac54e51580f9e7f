"""A chat as people read it, and as JSON Lines."""

import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Iterator

from fumehood.audit.export import arguments_text, tool_name
from fumehood.audit.records import Call, entries, reason
from fumehood.audit.text import json_line, shorten, visible
from fumehood.cli.chat_evidence import Evidence
from fumehood.cli.display import painted, status_word, width_of
from fumehood.cli.results import print_result
from fumehood.executor import Result
from fumehood.language import _, term, translated

_MAX_LISTED = 10
# This many characters are wrapped at a time, since textwrap is quadratic in a word's length.
_WRAPPED = 10_000


class Transcript:
    """Prints a chat for people."""

    def replaying(self, prompt: str) -> None:
        print(_("Replaying: the words are the recorded ones, and the calls are made anew."))
        self.prompt(prompt)

    def prompt(self, text: str) -> None:
        _quote(_(" user> "), text)
        sys.stdout.flush()

    def words(self, text: str) -> None:
        _quote(_("model> "), text)

    def result(self, number: int, result: Result) -> None:
        print_result(number, result)

    def end(self, cause: str, message: str | None, session: str, evidence: Evidence) -> None:
        heading = painted(_("What the log proves"), "bold")
        print("\n" + heading + _(" (session {id}):", id=visible(session)))
        for call in evidence.calls:
            what = f"{tool_name(call)} {shorten(arguments_text(call), 120)}"
            print(f"  {status_word(call['status'], 9)} {what}")
            for line in _consequences(call):
                print(" " * 11, visible(shorten(line, 200)))
        if evidence.problem:
            print(" ", painted(_("not verified:"), "red"), visible(translated(evidence.problem)))
        elif not evidence.calls:
            print(" ", _("No tool was called."))
        elif all(call.get("effects") == [] or call.get("dry_run") for call in evidence.calls):
            print(" ", _("No change to a file is on record."))


class JsonTranscript(Transcript):
    """Prints a chat as one JSON object a line."""

    def replaying(self, prompt: str) -> None:
        pass

    def prompt(self, text: str) -> None:
        pass

    def words(self, text: str) -> None:
        print(json_line({"event": "words", "text": text}))

    def result(self, number: int, result: Result) -> None:
        print(json_line({"event": "result", **result.to_dict()}))

    def end(self, cause: str, message: str | None, session: str, evidence: Evidence) -> None:
        ending = {"event": "end", "cause": cause, "message": message, "session_id": session}
        print(json_line({**ending, "calls": evidence.calls, "log_problem": evidence.problem}))


def _consequences(call: Call) -> Iterator[str]:
    if why := reason(call):
        yield translated(why)
    if call.get("effects") is None:
        yield _("its changes to files are not on record")
    effects = entries(call, "effects")
    for effect in effects[:_MAX_LISTED]:
        change = f"{term(effect['change'])} {effect['path']}"
        yield _("would have {change}", change=change) if call.get("dry_run") else change
    if len(effects) > _MAX_LISTED:
        yield _("and {count} more (--json lists them)", count=len(effects) - _MAX_LISTED)


def _quote(label: str, text: str) -> None:
    """Every row on the screen starts with the label, so none can pass for a line of ours."""
    for line in text.strip("\r\n").replace("\r\n", "\n").split("\n"):
        for row in _rows(visible(line.expandtabs()), width_of(label)):
            print(label + row)


def _rows(line: str, indent: int) -> list[str]:
    """Wraps the line, since a row that the terminal wrapped would start without the label."""
    if not sys.stdout.isatty():
        return [line]
    width = max(shutil.get_terminal_size().columns - indent, 2)
    wide = sum(unicodedata.east_asian_width(character) in "WFA" for character in line)
    wrap = textwrap.TextWrapper(max(width - wide, width // 2), break_on_hyphens=False).wrap
    pieces = (line[start : start + _WRAPPED] for start in range(0, len(line), _WRAPPED))
    return [row for piece in pieces for row in wrap(piece)] or [""]
