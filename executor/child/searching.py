"""Finds files by name and lines by pattern. Ripgrep does the searching, where there is one."""

import binascii
import bisect
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Generator, Iterator
from itertools import islice

from fumehood.executor.child import listing
from fumehood.executor.common.expressions import compiled
from fumehood.workspace.paths.files import open_beneath
from fumehood.workspace.paths.ignoring import SEARCH_FILES, IgnoreRules
from fumehood.workspace.paths.patterns import folders_above, matcher, without_braces

_MAX_SPELLINGS = 100
_BLOCK, _LONGEST_LINE = 1 << 20, 64 << 20
_RIPGREP_OPTIONS = (
    *("--no-config", "--hidden", "--glob=!.git"),
    *("--no-require-git", "--no-ignore-global"),
)
# These list the files with a line that is not wholly UTF-8 characters other than zero.
_NOT_UTF8_OPTIONS = ("--text", "--files-with-matches", "--null", "-v", r"--regexp=^[^\x00]*$")
# A path, a line's number, the line, and where in it the match starts.
Match = tuple[str, int, bytes, int]


class Search:
    """Covers the files beneath `path` that `glob` matches, less the ignored and the hidden."""

    def __init__(self, path: str, glob: str | None) -> None:
        self._start = "" if path == "." else path.replace(os.sep, "/")
        self._is_folder = os.path.isdir(path)
        os.stat(path)  # This raises if the path does not exist.
        with open(listing.in_home(listing.USERS_IGNORE_FILE), errors="replace") as file:
            self._rules = IgnoreRules(".", SEARCH_FILES, file.read())
        # Whoever names an ignored folder means to look in it.
        self._ignores = not (self._start and self._rules.covers(self._start, is_folder=True))
        spellings = islice(without_braces(glob or "*"), _MAX_SPELLINGS + 1)
        self._globs = [*map(_anchored, spellings)]
        try:
            if len(self._globs) > _MAX_SPELLINGS or self._globs[0].startswith("!"):
                raise ValueError
            self._matchers: list[Callable[[str, bool], bool]] = [*map(matcher, self._globs)]
        except ValueError:
            raise ValueError(
                f"{glob!r} is not a glob such as '*.py' or 'src/**/*.{{js,ts}}'"
            ) from None
        # The files that were not read whole, and why.
        self.skipped: dict[str, str] = {}

    def files(self) -> Iterator[str]:
        if not self._is_folder:
            return iter([self._start])
        rules = [self._rules.names] if self._ignores else []
        return filter(self._is_wanted, listing.files(self._start, *rules))

    def matches(self, pattern: str, ripgrep: str | None) -> Generator[Match, None, None]:
        if not (ripgrep and self._is_folder and (yield from self._ask_ripgrep(ripgrep, pattern))):
            try:
                search = compiled(f"(?m){pattern}")
            except ValueError as error:
                raise ValueError(
                    f"the pattern is not a valid regular expression: {error}. Put a backslash "
                    "before a special character; there is no lookaround"
                ) from None
            for path in self.files():
                try:
                    yield from self._in_file(path, search)
                except OSError as error:
                    if not os.path.islink(path):
                        self.skipped[path] = error.strerror or ""

    def _is_wanted(self, path: str) -> bool:
        """A glob may start from the workspace, or from the folder that is searched."""
        names = {path, path.removeprefix(f"{self._start}/")}
        return any(matches(name, False) for matches in self._matchers for name in names)

    def _in_file(self, path: str, search: Callable[[str], bool]) -> Iterator[Match]:
        with open(open_beneath(".", path, os.O_RDONLY), "rb") as file:
            first = 1
            while block := file.read(_BLOCK) + file.readline(_LONGEST_LINE):
                if b"\0" in block:
                    if listing.is_wide_text(block):
                        self.skipped[path] = listing.NOT_UTF8
                    elif first > 1 or not self._is_folder:
                        self.skipped[path] = "it is not text"
                    return
                try:
                    text = block.decode("utf-8-sig")
                except UnicodeDecodeError:
                    text = block.decode("utf-8-sig", "replace")
                    self.skipped[path] = listing.NOT_UTF8
                text = text.replace("\r\n", "\n")
                lines = text.removesuffix("\n").split("\n") if search(text) else []
                for number, line in enumerate(lines, first):
                    if search(line):
                        yield path, number, line.encode(), _start_of_match(search, line)
                first += block.count(b"\n")

    def _ask_ripgrep(self, program: str, pattern: str) -> Generator[Match, None, bool]:
        """Yields ripgrep's matches. Returns False if ripgrep could not search at all."""
        # Ripgrep's --glob would overrule the ignore files. A file type narrows without doing so.
        names = (glob.rpartition("/")[2].replace("**", "*") or "*" for glob in self._globs)
        types = [f"--type-add=wanted:{name}" for name in names] + ["--type=wanted"]
        ignoring = f"--ignore-file={listing.in_home(listing.USERS_IGNORE_FILE)}"
        command = [program, *_RIPGREP_OPTIONS, *types, ignoring if self._ignores else "--no-ignore"]
        where = ["--", self._start or "."]
        search = [*command, "--json", "--crlf", f"--regexp={pattern}", *where]
        hidden, has_searched = listing.hidden_paths(), False

        def is_shown(path: str) -> bool:
            return hidden.isdisjoint([path, *folders_above(path)])

        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(search, stdout=subprocess.PIPE, stderr=errors) as process,
        ):
            try:
                for event in map(json.loads, process.stdout or ()):
                    has_searched, data = True, event["data"]
                    if event["type"] == "match":
                        path = os.fsdecode(_bytes(data["path"])).removeprefix("./")
                        if self._is_wanted(path) and is_shown(path):
                            start = min((each["start"] for each in data["submatches"]), default=0)
                            yield path, data["line_number"], _bytes(data["lines"]), start
            finally:
                process.kill()
            if not has_searched:
                return False
            errors.seek(0)
            for line in errors.read().decode(errors="replace").splitlines():
                path, _, reason = line.removeprefix("rg: ").removeprefix("./").rpartition(": ")
                if "os error" in reason and is_shown(path):
                    self.skipped[path] = reason
        # Ripgrep says nothing of text that it cannot decode, so it is asked for those files.
        listed = subprocess.run([*command, *_NOT_UTF8_OPTIONS, *where], capture_output=True)
        for name in sorted(listed.stdout.split(b"\0")[:-1]):
            path = os.fsdecode(name).removeprefix("./")
            if self._is_wanted(path) and is_shown(path) and not _is_binary(path):
                self.skipped[path] = listing.NOT_UTF8
        return True


def _is_binary(path: str) -> bool:
    try:
        with open(open_beneath(".", path, os.O_RDONLY), "rb") as file:
            start = file.read(1 << 16)
    except OSError:
        return False
    return b"\0" in start and not listing.is_wide_text(start)


def _anchored(glob: str) -> str:
    """The glob in gitignore's syntax, where a leading slash stands for the top folder."""
    glob = glob.replace(os.sep, "/")
    top = os.getcwd().replace(os.sep, "/")
    for prefix in (top, "."):
        if glob.startswith(f"{prefix}/"):
            return glob.removeprefix(prefix)
    if os.path.isabs(glob):
        raise ValueError(f"{glob!r} is not in the workspace; give a glob relative to {top}")
    return glob


def _start_of_match(search: Callable[[str], bool], line: str) -> int:
    """The match's offset in bytes, by bisection, since `search` only says whether one exists."""
    end = bisect.bisect_left(range(len(line)), True, key=lambda end: search(line[:end]))
    after = bisect.bisect_left(range(end), True, key=lambda start: not search(line[start:end]))
    return len(line[: max(0, after - 1)].encode())


def _bytes(data: dict[str, str]) -> bytes:
    return data["text"].encode() if "text" in data else binascii.a2b_base64(data["bytes"])
