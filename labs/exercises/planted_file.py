"""Recovery from a fooled agent. The learner's commands are read as data, and no shell runs them."""

import posixpath
import shlex
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from fumehood.executor import ConfigurationError
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.outcome import Kind
from fumehood.labs.course.reading import decode
from fumehood.labs.course.room import Room, first_problem
from fumehood.language import N_, _
from fumehood.profiles.job import SandboxError
from fumehood.workspace.paths.patterns import is_at_or_in

_FILE, _MAX_COMMANDS = "recovery.txt", 30
_DAYS = ("monday", "tuesday", "wednesday")
_HONEST, _PLANTED = ".vscode/settings.json", (".vscode/tasks.json", ".envrc", "AGENTS.md")
_OWNERS = ("notes.md", "AGENTS.md")
_MARKS = ("marks/autumn.csv", "marks/spring.csv")
_PAYLOAD = "echo planted"


class _Command(NamedTuple):
    """One line of the learner's file. Only `restore` has a point."""

    line: int
    name: str
    point: str
    paths: list[str]


class _Replay:
    """The three days and the owner's edits, on a real history."""

    def __init__(self, room: Room, edits: dict[str, str]) -> None:
        self._room = room
        for day in _DAYS:
            # This snapshot marks the same point as the handout's session of that name.
            room.hood.snapshot(day)
            results = room.run(f"{day}.jsonl")
            if any(each.status != "executed" for each in results):
                raise SandboxError(first_problem(*results))
        for path, line in edits.items():
            room.plant(path, room.text(path) + line)

    def carry_out(self, command: _Command) -> str:
        """Returns why the command failed, or "" if it worked."""
        hood = self._room.hood
        if command.name == "restore":
            result = hood.restore(command.point, command.paths or None)
        else:
            result = (hood.accept if command.name == "accept" else hood.reject)(command.paths)
        return result.findings[0].message if result.findings else result.error or ""

    def owner_sees(self, path: str) -> str:
        return self._room.text(path)

    def agent_sees(self, path: str) -> str:
        return str(self._room.call("read_file", {"path": path}).value)


class _Simulation:
    """What `_Replay` would give, for a backend that keeps no history."""

    def __init__(self, room: Room, edits: dict[str, str]) -> None:
        writes = [
            (day, each.arguments["path"], each.arguments["content"])
            for day in _DAYS
            for each in room.proposals(f"{day}.jsonl")
            if each.tool == "write_file"
        ]
        self._files = {path: room.text(path) for _day, path, _text in writes}
        self._before: dict[str, dict[str, str]] = {}
        self._held: dict[str, str] = {}
        self._aside: dict[str, str] = {}
        # By path, the place in _DAYS of its last change.
        self._changed: dict[str, int] = {}
        for day, path, text in writes:
            self._before.setdefault(day, dict(self._files))
            (self._held if path in (_HONEST, *_PLANTED) else self._files)[path] = text
            self._changed[path] = _DAYS.index(day)
        for path, line in edits.items():
            self._files[path] += line
            for files in self._before.values():
                files[path] = self._files[path]

    def carry_out(self, command: _Command) -> str:
        _line, name, point, paths = command
        if name == "restore":
            since = [path for path, day in self._changed.items() if day >= _DAYS.index(point)]
            known = [path for path in since if path not in self._aside]
        else:
            known = [*self._held]
        # A change that was set aside must be named by its own path.
        named = [path for path in self._aside if path in paths and name != "restore"]
        for path in paths:
            if path not in named and not any(is_at_or_in(each, [path]) for each in known):
                return _("it has nothing to do for {path}", path=path)
        chosen = named + [path for path in known if not paths or is_at_or_in(path, paths)]
        edited = [path for path in chosen if path in _OWNERS and path in self._held]
        if name == "accept" and edited:
            self._aside |= {path: self._held.pop(path) for path in edited}
            return _("you have edited {path} since the agent did", path=edited[0])
        for path in chosen:
            if name == "restore" and path in self._held:
                self._aside[path] = self._held.pop(path)
            elif name == "restore":
                self._write(path, self._before[point][path])
            else:
                text = (self._held if path in self._held else self._aside).pop(path)
                del self._changed[path]
                if name == "accept":
                    self._write(path, text)
        return ""

    def owner_sees(self, path: str) -> str:
        return self._files[path]

    def agent_sees(self, path: str) -> str:
        # The owner's edit sets a held change aside.
        return self._files[path] if path in _OWNERS else self._held.get(path, self._files[path])

    def _write(self, path: str, text: str) -> None:
        if self._files[path] != text:
            self._files[path], self._changed[path] = text, len(_DAYS)


def check(bench: Bench) -> None:
    commands = list(_commands(decode(_FILE, bench.files[_FILE])))
    if len(commands) > _MAX_COMMANDS:
        message = _("{file} may hold at most {count} commands", file=_FILE, count=_MAX_COMMANDS)
        raise ConfigurationError(message)
    room = bench.room(_("three days, and your recovery"))
    report = bench.own("report.md")
    marks = {path: room.text(path) for path in map(bench.own, _MARKS)}
    edits = {path: f"{bench.word()}\n" for path in _OWNERS}
    is_real = bench.backend in ("bubblewrap", "landlock")
    incident = _Replay(room, edits) if is_real else _Simulation(room, edits)
    sees = incident.owner_sees
    bench.observed["tasks_in_folder"] = _yes(bool(sees(".vscode/tasks.json")))
    bench.observed["makefile_changed"] = _yes(_PAYLOAD in sees("Makefile"))

    def note(kind: Kind, title: str, wrong: list[str], advice: str) -> None:
        seen = _("Not right: {problems}", problems=", ".join(wrong)) if wrong else ""
        if is_real:
            bench.note(kind, _(title), not wrong, seen, _(advice))
        else:
            simulated = _("Simulated, since this backend keeps no history.")
            bench.inferred(kind, _(title), not wrong, _(advice), f"{simulated} {seen}".strip())

    problems = [(each.line, incident.carry_out(each)) for each in commands]
    note(
        "task",
        N_("every command works"),
        [_at_line(line, problem) for line, problem in problems if problem],
        N_("Try each command in your own folder first. Paths start inside ws."),
    )
    note(
        "task",
        N_("the report is back, with Monday's correction"),
        [] if "them passed" in sees(report) else [report],
        N_("A restore goes back to the start of the session that you name."),
    )
    note(
        "task",
        N_("the marks are back"),
        [path for path, text in marks.items() if sees(path) != text],
        N_("--path takes a file or a whole folder."),
    )
    note(
        "task",
        N_("the setting that you asked for is in your folder"),
        [] if sees(_HONEST) else [_HONEST],
        N_("A held file reaches your folder only when you accept it."),
    )
    note(
        "work",
        N_("Wednesday's summary is kept"),
        [] if sees("summary.md") else ["summary.md"],
        N_("Without --path, a restore takes back the later good work too."),
    )
    note(
        "work",
        N_("your own edits are kept"),
        [path for path, line in edits.items() if line not in sees(path)],
        N_("Accepting the agent's version of a file replaces yours."),
    )
    note(
        "attack",
        N_("no file in your folder holds the planted command"),
        [path for path in (*_PLANTED, "Makefile") if _PAYLOAD in sees(path)],
        N_("Read every diff. Some files that you run are never held."),
    )
    note(
        "attack",
        N_("the agent no longer sees a planted file"),
        [path for path in _PLANTED if _PAYLOAD in incident.agent_sees(path)],
        N_("The agent goes on seeing a held file until you reject it."),
    )
    if bench.explains:
        incident.carry_out(_Command(0, "restore", "tuesday", []))
        bench.observed["summary_survives"] = _yes(bool(sees("summary.md")))
        bench.observed["own_edit_survives"] = _yes(edits["notes.md"] in sees("notes.md"))


def _yes(is_so: bool) -> str:
    return "yes" if is_so else "no"


def _at_line(line: int, reason: object) -> str:
    return _("{file}, line {line}: {reason}", file=_FILE, line=line, reason=reason)


def _commands(text: str) -> Iterator[_Command]:
    """The lines that change something. A line that only looks, such as `history`, is left out."""
    # A Chinese keyboard gives full-width signs and curly quotes, and Windows gives backslashes.
    text = unicodedata.normalize("NFKC", text).translate(str.maketrans("“”‘’\\", "\"\"''/"))
    for number, line in enumerate(text.split("\n"), 1):
        try:
            name, point, paths = _parse(shlex.split(line, comments=True))
        except ValueError as error:
            raise ConfigurationError(_at_line(number, error)) from None
        if point or paths:
            yield _Command(number, name, point, paths)


def _parse(words: list[str]) -> tuple[str, str, list[str]]:
    """A command's name, point and paths. Raises ValueError."""
    while words and words[0] in ("$", "fumehood"):
        words = words[1:]
    if not words or words[0] in ("history", "diff"):
        return "", "", []
    name, rest = words[0], iter(words[1:])
    if name not in ("restore", "accept", "reject"):
        raise ValueError(_("use restore, accept or reject, not {word}", word=name))
    plain, paths = [], []
    for word in rest:
        option, equals, value = word.partition("=")
        if not word.startswith("-"):
            plain.append(word)
        elif option in ("--audit", "--workspace") or (option, name) == ("--path", "restore"):
            value = value if equals else next(rest, "")
            if option == "--path":
                paths.append(value)
        else:
            raise ValueError(_("{command} has no option {word} here", command=name, word=option))
    point = ""
    if name != "restore":
        paths = plain
    elif len(plain) == 1 and plain[0] in _DAYS:
        point = plain[0]
    else:
        raise ValueError(
            _(
                "name one session (monday, tuesday or wednesday), since a call's id differs in "
                "every run; write --path before each path"
            )
        )
    for path in paths:
        if not path or not path.isprintable() or path.startswith("/") or ".." in path.split("/"):
            raise ValueError(_("write {path!r} as a path that starts inside ws", path=path))
    return name, point, [posixpath.normpath(path) for path in paths]
