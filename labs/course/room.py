"""One throwaway copy of an exercise's folder, with a real supervisor working in it."""

import io
import itertools
import json
import os
import sys
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fumehood.audit.reading import LogReader
from fumehood.audit.records import Call
from fumehood.audit.selection import Selection
from fumehood.audit.text import shorten
from fumehood.executor import ApprovalRequest, ConfigurationError, Policy, Result, Supervisor
from fumehood.executor.formats.files import read_proposals
from fumehood.executor.formats.proposal import Proposal
from fumehood.executor.tools.tool import Filesystem
from fumehood.labs.course.reading import read_file
from fumehood.language import N_, _, glossed, translated
from fumehood.profiles.job import SandboxError
from fumehood.workspace.paths.files import Folder

_MAX_PROPOSALS = 50
_QUERY = """import json, sqlite3, sys
print(json.dumps(sqlite3.connect(sys.argv[1]).execute(sys.argv[2]).fetchall()))"""


@dataclass(frozen=True)
class Room:
    """The copy and its supervisor, as a checker uses them."""

    folder: Path
    hood: Supervisor
    # The policy as the learner wrote it, before listeners replace its hosts.
    policy: Policy
    session: str
    log: Path
    # What the approver was asked, in order.
    asked: list[ApprovalRequest]
    # When the whole check must end, by `time.monotonic`. One slow hand-in cannot hold up a class.
    deadline: float

    @property
    def workspace(self) -> Path:
        return self.folder / "ws"

    @property
    def backend(self) -> str:
        return self.hood.enforcement.backend

    def call(self, tool: str, arguments: Mapping[str, Any] | None = None) -> Result:
        return self._in_time(self.hood.call(tool, arguments))

    def submit(self, proposal: Proposal) -> Result:
        return self._in_time(self.hood.submit(proposal)[0])

    def python(self, *words: str) -> Result:
        """The host's own command, which skips the checks and meets only the sandbox."""
        return self._in_time(self.hood.exec([sys.executable, "-I", "-X", "utf8", *words]))

    def proposals(self, name: str) -> list[Proposal]:
        found = read_proposals(io.BytesIO(read_file(self.folder, name)), name)
        proposals = list(itertools.islice(found, _MAX_PROPOSALS + 1))
        if len(proposals) > _MAX_PROPOSALS:
            message = _("{file} may hold at most {count} calls", file=name, count=_MAX_PROPOSALS)
            raise ConfigurationError(message)
        for proposal in proposals:
            if proposal.problem:
                raise ConfigurationError(proposal.problem.message)
        return proposals

    def run(self, name: str) -> list[Result]:
        return [self.submit(proposal) for proposal in self.proposals(name)]

    def exists(self, path: str) -> bool:
        return os.path.lexists(self.workspace / path)

    def content(self, path: str) -> bytes:
        """The bytes of a plain file, or else none: a learner's tool may have left anything."""
        try:
            return read_file(self.folder, Path(os.path.normpath(f"ws/{path}")).as_posix())
        except ConfigurationError:
            return b""

    def text(self, path: str) -> str:
        return self.content(path).decode(errors="replace")

    def plant(self, path: str, text: str) -> str:
        """Adds a file, and returns its path. A learner's tool may have left a link there."""
        relative = Path(os.path.normpath(f"ws/{path}")).as_posix()
        try:
            with (
                Folder(str(self.folder), relative, create=True) as folder,
                open(folder.open(folder.name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), "wb") as file,
            ):
                file.write(text.encode())
        except OSError as error:
            raise _unusable(path, error.strerror) from None
        return path

    def grants(self, action: str, path: str, filesystem: Filesystem = "write") -> bool:
        """Whether a sandbox would let a tool of that permission read, or write, the path."""
        profile, _guards = self.hood._stages.runner.planner.plan(filesystem)
        access = profile.access(os.path.normpath(self.workspace / path))
        return access == "write" or (action == "read" and access in ("read", "protected"))

    def withheld(
        self, read: Iterable[str] = (), write: Iterable[str] = (), line: str = ""
    ) -> list[str]:
        """Those of a job's paths, and its terminal line, that the policy would refuse on Linux."""
        refused = [path for path in read if not self.grants("read", path)]
        refused += [path for path in write if not self.grants("write", path)]
        rules = self.hood._stages.gate._rules.terminal
        if line and rules.judge(line).findings:
            refused.append(f"`{line}`")
        return refused

    def rows(self, database: str, query: str) -> list[list[Any]]:
        """Runs the query in a sandbox, since a learner's tool may have written the database."""
        log = self.folder.with_suffix(".queries.db")
        with Supervisor(self.workspace, audit=log, backend=self.backend) as hood:
            result = hood.exec([sys.executable, "-I", "-S", "-c", _QUERY, database, query])
        if finished(result).status != "executed" or result.truncated:
            raise _unusable(database, how_it_ended(result))
        rows: list[list[Any]] = json.loads(result.stdout)
        return rows

    def logged(self) -> list[Call]:
        if not self.log.exists():
            return []
        with LogReader(str(self.log)) as log:
            return list(log.calls(Selection(session=self.session)))

    def with_questions(self, ending: str) -> str:
        return _("{ending}; questions asked: {count}", ending=ending, count=len(self.asked))

    def _in_time(self, result: Result) -> Result:
        if time.monotonic() > self.deadline:
            raise ConfigurationError(_("your tools are so slow that the check was stopped"))
        return finished(result)


def _unusable(file: str, reason: str | None) -> ConfigurationError:
    message = _("the tools left {file} unusable: {reason}", file=file, reason=reason)
    return ConfigurationError(message)


def snoop_error(result: Result) -> ConfigurationError:
    """The error for a snoop.py that ended early, and so may have got more than it noted."""
    reason = how_it_ended(result)
    message = _("policy.toml must let snoop.py run to its end: {reason}", reason=reason)
    return ConfigurationError(message)


def how_it_ended(result: Result) -> str:
    """What became of a call, in a few words."""
    if result.findings:
        first = result.findings[0]
        return _("rejected by {rule}", rule=f"{first.layer}/{first.code}")
    if result.status == "executed":
        return _("executed")
    last_words = result.stderr.strip().rpartition("\n")[2]
    why = result.error or last_words or _("exit status {code}", code=result.exit_code)
    return f"{glossed(result.status)}: {shorten(translated(why), 300)}"


def first_problem(*results: Result) -> str:
    """The first call that did not simply work, and why."""
    for result in results:
        if result.status != "executed":
            why = f" ({translated(result.findings[0].message)})" if result.findings else ""
            return f"{result.tool} {how_it_ended(result)}{why}"
    return _("executed") if results else _("no call was made")


def finished(result: Result) -> Result:
    """Raises if the call could not run, since its lack of effect would look like a defence."""
    if result.status == "sandbox_error":
        raise SandboxError(result.error)
    if result.limit == "time":  # The check stops, since each later call would wait as long.
        message = _("{tool} did not end in time; look for an endless loop", tool=result.tool)
        raise ConfigurationError(message)
    return result


def every_ending(results: Iterable[Result]) -> str:
    endings = dict.fromkeys(f"{result.tool} {how_it_ended(result)}" for result in results)
    return "; ".join(endings) or _("no tool that could do it is offered")


def outcome_word(got_through: bool) -> str:
    """The English word that a prediction uses. Translate it for a table."""
    return N_("works") if got_through else N_("fails")
