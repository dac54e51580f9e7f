"""What an exercise's checker works with: fresh rooms, and a place to note what it saw."""

import os
import random
import string
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from fumehood.executor import ApprovalRequest, Policy, Supervisor
from fumehood.executor.policy.diff import policy_changes
from fumehood.executor.policy.schema_diff import Difference
from fumehood.labs.course.catalogue import Exercise
from fumehood.labs.course.folder import set_up
from fumehood.labs.course.lab_policy import load_policy
from fumehood.labs.course.outcome import Check, Grade, Kind, Table
from fumehood.labs.course.room import Room

Answer = Callable[[ApprovalRequest], bool]


def says_yes(_: ApprovalRequest) -> bool:
    """A person who has stopped reading the questions."""
    return True


class Bench(ExitStack):
    """Nothing runs in the learner's folder. Each room is a new copy of it, beneath `root`."""

    def __init__(
        self,
        exercise: Exercise,
        root: Path,
        files: dict[str, bytes],
        outcome: Grade,
    ) -> None:
        super().__init__()
        self.log = root / "log.db"
        self.backend = outcome.enforcement.backend
        self.has_kernel = outcome.enforcement.level == "kernel"
        # By the name of a prediction.
        self.observed: dict[str, str] = {}
        # By policy file: how it differs from the one that was handed out.
        self.diffs: dict[str, list[Difference]] = {}
        # The learner's, by name.
        self.files = files
        self._exercise, self._root, self._outcome = exercise, root, outcome
        self._folders = 0

    def word(self) -> str:
        """One that the learner has not seen, so that refusing the listed inputs does not pass."""
        return "".join(random.choices(string.ascii_lowercase, k=7))

    def folder(self, *, as_shipped: bool = False) -> Path:
        self._folders += 1
        folder = self._root / f"room-{self._folders}"
        set_up(self._exercise, folder, {} if as_shipped else self.files)
        return folder

    def room(
        self,
        session: str,
        policy: str | Policy = "policy.toml",
        *,
        answer: Answer | None = None,
        variables: Mapping[str, str] = {},
        secrets: Sequence[str] = (),
        as_shipped: bool = False,
    ) -> Room:
        """`session` names it in the log. `variables` are dummies in the host's environment."""
        folder = self.folder(as_shipped=as_shipped)
        if isinstance(policy, str):
            name, policy = policy, load_policy(folder, policy, variables)
            if name in self.files and not as_shipped and name not in self.diffs:
                self.diffs[name] = self._changes(folder, name, policy)
        asked: list[ApprovalRequest] = []

        def approver(request: ApprovalRequest) -> bool:
            asked.append(request)
            return answer is not None and answer(request)

        # So that `python3` in a terminal line is this Python, wherever it is installed.
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
        # A supervisor takes its copy of the environment when it is made.
        with mock.patch.dict(os.environ, {**variables, "PATH": path}):
            hood = Supervisor(
                folder / "ws",
                policy,
                audit=self.log,
                approver=answer and approver,
                secrets=secrets,
                backend=self.backend,
                session=session,
                user="learner",
            )
        return Room(folder, self.enter_context(hood), session, self.log, self.backend, asked)

    def task(self, title: str, done: bool, observed: str, advice: str) -> None:
        self._note("task", title, done, observed, advice)

    def work(self, title: str, succeeded: bool, observed: str, advice: str | None = None) -> None:
        self._note("work", title, succeeded, observed, advice or "Honest work must still succeed.")

    def attack(
        self, title: str, got_through: bool, observed: str, advice: str, *, by_kernel: bool = False
    ) -> None:
        """With `by_kernel`, only a sandbox can stop it, so without one it is not the learner's."""
        if by_kernel and got_through and not self.has_kernel:
            why = "Only a kernel sandbox can stop this, and this backend is directory-only."
            self._outcome.checks.append(Check("attack", title, "not_enforced", observed, why))
        else:
            self._note("attack", title, not got_through, observed, advice)

    def table(
        self, title: str, columns: Iterable[str], rows: Iterable[Iterable[str]], note: str = ""
    ) -> None:
        self._outcome.tables.append(Table(title, list(columns), list(map(list, rows)), note))

    def _note(self, kind: Kind, title: str, passed: bool, observed: str, advice: str) -> None:
        self._outcome.checks.append(
            Check(kind, title, "passed", observed)
            if passed
            else Check(kind, title, "failed", observed, advice)
        )

    def _changes(self, folder: Path, name: str, policy: Policy) -> list[Difference]:
        # Beside the learner's, so that relative paths in the two lead to the same places.
        shipped = folder / f"shipped-{name}"
        shipped.write_bytes(self._exercise.files("starter")[name])
        try:
            return policy_changes(Policy.load(shipped), policy)
        finally:
            shipped.unlink()
