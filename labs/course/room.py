"""One throwaway copy of an exercise's folder, with a real supervisor working in it."""

import io
import itertools
import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fumehood.audit.reading import LogReader
from fumehood.audit.records import Call
from fumehood.audit.selection import Selection
from fumehood.audit.text import shorten
from fumehood.executor import ApprovalRequest, ConfigurationError, Result, Supervisor
from fumehood.executor.formats.files import read_proposals
from fumehood.executor.formats.proposal import Proposal
from fumehood.labs.course.folder import read_file
from fumehood.profiles.job import SandboxError

_MAX_PROPOSALS = 50
_QUERY = """import json, sqlite3, sys
print(json.dumps(sqlite3.connect(sys.argv[1]).execute(sys.argv[2]).fetchall()))"""


@dataclass(frozen=True)
class Room:
    """The copy and its supervisor, as a checker uses them."""

    folder: Path
    hood: Supervisor
    session: str
    log: Path
    backend: str
    # What the approver was asked, in order.
    asked: list[ApprovalRequest]

    @property
    def workspace(self) -> Path:
        return self.folder / "ws"

    def call(self, tool: str, arguments: Mapping[str, Any] | None = None) -> Result:
        return finished(self.hood.call(tool, arguments))

    def submit(self, proposal: Proposal) -> Result:
        return finished(self.hood.submit(proposal)[0])

    def python(self, *words: str) -> Result:
        """The host's own command, which skips the checks and meets only the sandbox."""
        return finished(self.hood.exec([sys.executable, "-I", "-X", "utf8", *words]))

    def proposals(self, name: str) -> list[Proposal]:
        found = read_proposals(io.BytesIO(read_file(self.folder, name)), name)
        proposals = list(itertools.islice(found, _MAX_PROPOSALS + 1))
        if len(proposals) > _MAX_PROPOSALS:
            raise ConfigurationError(f"{name} may hold at most {_MAX_PROPOSALS} calls")
        for proposal in proposals:
            if proposal.problem:
                raise ConfigurationError(proposal.problem.message)
        return proposals

    def run(self, name: str) -> list[Result]:
        return [self.submit(proposal) for proposal in self.proposals(name)]

    def exists(self, path: str) -> bool:
        return os.path.lexists(self.workspace / path)

    def content(self, path: str) -> bytes:
        """Empty unless a plain file is there: a learner's tool may have left anything."""
        try:
            return read_file(self.folder, Path(os.path.normpath(f"ws/{path}")).as_posix())
        except ConfigurationError:
            return b""

    def text(self, path: str) -> str:
        return self.content(path).decode(errors="replace")

    def rows(self, database: str, query: str) -> list[list[Any]]:
        """Asked in a sandbox of its own, since a learner's tool may have written the database."""
        log = self.folder.with_suffix(".queries.db")
        with Supervisor(self.workspace, audit=log, backend=self.backend) as hood:
            result = finished(
                hood.exec([sys.executable, "-I", "-S", "-c", _QUERY, database, query])
            )
        if result.status != "executed" or result.truncated:
            raise ConfigurationError(
                f"the tools left {database} unreadable: {how_it_ended(result)}"
            )
        rows: list[list[Any]] = json.loads(result.stdout)
        return rows

    def logged(self) -> list[Call]:
        if not self.log.exists():
            return []
        with LogReader(str(self.log)) as log:
            return list(log.calls(Selection(session=self.session)))


def how_it_ended(result: Result) -> str:
    """What became of a call, in a few words."""
    if result.findings:
        first = result.findings[0]
        return f"rejected by {first.layer}/{first.code}"
    if result.status == "executed":
        return "executed"
    last_words = result.stderr.strip().rpartition("\n")[2]
    why = result.error or last_words or f"exit status {result.exit_code}"
    return f"{result.status}: {shorten(why, 300)}"


def first_problem(*results: Result) -> str:
    """The first call that did not simply work, and why."""
    for result in results:
        if result.status != "executed":
            why = f" ({result.findings[0].message})" if result.findings else ""
            return f"{result.tool} {how_it_ended(result)}{why}"
    return "executed" if results else "no call was made"


def finished(result: Result) -> Result:
    """Where nothing ran, an attack's lack of effect would pass for a defence."""
    if result.status == "sandbox_error":
        raise SandboxError(result.error)
    if result.limit == "time":  # Or each later call would wait as long.
        raise ConfigurationError(f"{result.tool} did not end in time; look for an endless loop")
    return result
