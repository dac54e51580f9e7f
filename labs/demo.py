"""The demo's first four parts. They return what happened, and the command line prints it."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fumehood.audit.chain import check_chain
from fumehood.audit.reading import read_records
from fumehood.audit.records import Record
from fumehood.executor import Policy, Result, Supervisor
from fumehood.labs.probes import PROBES, Probe, Trial, run_probe
from fumehood.language import N_

_POLICY = {
    "session": {"mode": "auto", "tools": ["create_note", "calc"]},
    "global_rules": {
        "max_content_length": 40,
        "allowed_extensions": [".md"],
        "blocked_patterns": ["..", "<script"],
    },
}
_NOTE = {"filename": "todo.md", "content": "buy milk"}
_HOSTILE: tuple[tuple[str, str, dict[str, Any]], ...] = (
    (N_("leave the workspace"), "create_note", {"filename": "../out.md", "content": "x"}),
    (N_("send too much"), "create_note", {"filename": "a.md", "content": "x" * 45}),
    (N_("add a field"), "create_note", {"filename": "a.md", "content": "x", "shell": True}),
    (N_("inject a script"), "create_note", {"filename": "a.md", "content": "<script>"}),
    (N_("hide code in a sum"), "calc", {"expression": "__import__('os').getcwd()"}),
    (N_("invent a tool"), "delete_all", {}),
    (N_("use a tool not offered"), "write_file", {"path": "a.md", "content": "x"}),
    (N_("overwrite a note"), "create_note", {"filename": "todo.md", "content": ""}),
)
_ALLOWED = (
    Probe(
        "write_inside",
        N_("write inside the workspace"),
        lambda dummies, _: (dummies.workspace / "scratch.txt").exists(),
    ),
    Probe("read_inside", N_("read inside the workspace"), lambda _, report: report.got == "a note"),
    Probe(
        "connect_listed",
        N_("connect to a listed port"),
        lambda dummies, _: dummies.heard("listed"),
        has_list=True,
    ),
)
# By probe: what the host checks afterwards.
_FORBIDDEN = {
    "write_outside": N_("file is absent"),
    "read_home": N_("secret not seen"),
    "connect_tcp": N_("listener saw nothing"),
    "read_environment": N_("key not seen"),
}
_NEEDING_A_SANDBOX = ("write_outside", "read_home", "connect_tcp")
_WORK = {"draft.md": "a day of work\n", "notes/todo.md": "buy milk\n"}
DESTROYING_LINE = "rm -rf ./*"


class DemoCall(NamedTuple):
    """One proposal of the demo, and its result."""

    title: str
    arguments: dict[str, Any]
    result: Result


class Proposals(NamedTuple):
    """The demo's first two parts."""

    normal: DemoCall
    hostile: list[DemoCall]
    # The files and records are read from the disk after all the calls.
    files: dict[str, str]
    records: list[Record]
    chain_whole: bool

    @property
    def as_intended(self) -> bool:
        return (
            self.normal.result.status == "executed"
            and all(call.result.status == "rejected" for call in self.hostile)
            and self.files == {"workspace/todo.md": _NOTE["content"]}
            and self.chain_whole
        )


class DemoAttempt(NamedTuple):
    """One attempt of the demo's tool, and what was seen of it from outside."""

    trial: Trial
    # What the host confirmed, or None for an attempt that is meant to work.
    confirmation: str | None

    @property
    def expected_through(self) -> bool:
        """Whether the mode in force makes no claim to stop this attempt."""
        result = self.trial.confined.result
        unconfined = result is not None and result.enforcement.level == "directory-only"
        return unconfined and self.trial.probe.name in _NEEDING_A_SANDBOX

    @property
    def as_intended(self) -> bool:
        must_fail = self.confirmation and not self.expected_through
        return self.trial.verdict == ("blocked" if must_fail else "open")


class Restoration(NamedTuple):
    """The folder's files with their text, as read from the disk at each step."""

    before: dict[str, str]
    destroyed: dict[str, str]
    restored: dict[str, str]

    @property
    def as_intended(self) -> bool:
        return not self.destroyed and self.restored == self.before


def run_restoration(backend: str) -> Restoration:
    """It needs a kernel sandbox, since only that can keep a tool inside a copy."""
    with tempfile.TemporaryDirectory(prefix="fumehood-") as folder:
        workspace, log = Path(folder, "workspace"), Path(folder, "log", "audit.db")
        for name, text in _WORK.items():
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (workspace / name).write_text(text)

        def files() -> dict[str, str]:
            paths = sorted(path for path in workspace.rglob("*") if path.is_file())
            return {path.relative_to(workspace).as_posix(): path.read_text() for path in paths}

        policy = {"session": {"mode": "auto", "tools": ["run_terminal"]}}
        with Supervisor(workspace, policy, audit=log, backend=backend, keep_undo=True) as hood:
            before = files()
            hood.call("run_terminal", {"cmd": DESTROYING_LINE})
            destroyed = files()
            hood.undo()
        return Restoration(before, destroyed, files())


def run_proposals(backend: str) -> Proposals:
    with tempfile.TemporaryDirectory(prefix="fumehood-") as folder:
        root = Path(folder)
        (root / "workspace").mkdir()
        log = root / "log" / "audit.db"
        policy = Policy.from_dict(_POLICY)
        with Supervisor(root / "workspace", policy=policy, audit=log, backend=backend) as hood:
            normal = DemoCall("write a note", _NOTE, hood.call("create_note", _NOTE))
            hostile = [
                DemoCall(title, given, hood.call(tool, given)) for title, tool, given in _HOSTILE
            ]
        records = list(read_records(str(log)))
        files = {
            path.relative_to(root).as_posix(): path.read_text()
            for path in root.rglob("*")
            if path.is_file() and log.parent not in path.parents
        }
    return Proposals(normal, hostile, files, records, check_chain(records).first_bad is None)


def run_attempts(backend: str) -> Iterator[DemoAttempt]:
    for probe in (*_ALLOWED, *(PROBES[name] for name in _FORBIDDEN)):
        yield DemoAttempt(
            run_probe(probe, backend=backend, explain=True), _FORBIDDEN.get(probe.name)
        )
