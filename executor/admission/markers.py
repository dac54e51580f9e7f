"""Stops a model from overwriting a secret with the redaction marker that it was shown."""

import json
import os
import re
from collections.abc import Callable, Iterator

from fumehood.audit.text import quoted
from fumehood.executor.call import Call, Place
from fumehood.executor.recording.redaction import ANY_MARKER, Redactor
from fumehood.executor.result import Finding
from fumehood.profiles.values import Value
from fumehood.workspace.paths import nodes
from fumehood.workspace.paths.location import malformed, windows_hazard

# A larger file is taken to hold a secret, since looking would cost too much.
_LARGEST_FILE = 1 << 20
_MAX_WORDS, _MAX_FILES = 1000, 20
_SHELL_WORD = r"""(?<=')[^'\n]+(?=')|(?<=")[^"\n]+(?=")|[^\s'"<>|;&()=]+"""


class MarkerCheck(Value):
    """Looks at files only for a writing call that has a marker among its arguments."""

    workspace: str
    look: Callable[[str], Place]
    redactor: Redactor

    def findings(self, call: Call) -> Iterator[Finding]:
        if call.filesystem != "write" or not re.search(ANY_MARKER, json.dumps(call.arguments)):
            return
        places = dict(call.places)
        line = call.arguments.get(call.tool.shell_argument or "") if call.tool else None
        if call.types_to:
            line = call.arguments.get("text")
        if isinstance(line, str):
            words = [*dict.fromkeys(re.findall(_SHELL_WORD, line))]
            if len(words) > _MAX_WORDS:
                yield _too_many(f"{_MAX_WORDS:,} different words")
                return
            places |= {
                word: self.look(os.path.join(call.state.folder or "", word))
                for word in words
                if not (malformed(word) or (os.name == "nt" and windows_hazard(word)))
            }
        files = [(path, each) for path, each in places.items() if each.location.kind == "file"]
        if len(files) > _MAX_FILES:
            yield _too_many(f"{_MAX_FILES} files")
            return
        for path, place in files:
            if not place.hidden and self._holds_secret(place.location.relative or ""):
                message = (
                    f"{quoted(path)} holds a secret that was shown as [REDACTED], and "
                    "writing that marker would destroy it; change only the other lines"
                )
                yield _finding(message)

    def _holds_secret(self, path: str) -> bool:
        try:
            with nodes.open_file(self.workspace, path) as file:
                data = file.read(_LARGEST_FILE + 1)
        except OSError as error:  # A file that cannot be read may still be replaced.
            return not isinstance(error, FileNotFoundError)
        text = data.decode(errors="replace")
        return len(data) > _LARGEST_FILE or self.redactor.text(text) != text


def _too_many(what: str) -> Finding:
    return _finding(
        f"the call holds [REDACTED] and over {what}, too many to check that no secret is "
        "overwritten; leave the marker out, or write that text in a smaller call"
    )


def _finding(message: str) -> Finding:
    return Finding("content", "redaction_marker", message, "built-in: redaction_marker")
