"""What an exercise's checker works with: fresh rooms, and a place to note what it saw."""

import os
import random
import string
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from fumehood.executor import ApprovalRequest, Policy, Supervisor
from fumehood.executor.policy.diff import policy_changes
from fumehood.executor.policy.schema_diff import Difference
from fumehood.labs.course.exercise import Exercise
from fumehood.labs.course.folder import set_up
from fumehood.labs.course.lab_policy import load_policy, on_listeners
from fumehood.labs.course.outcome import Check, Grade, Kind, Table
from fumehood.labs.course.room import Room
from fumehood.language import _

_LONGEST_SECONDS = 300
Answer = Callable[[ApprovalRequest], bool]


def says_yes(request: ApprovalRequest) -> bool:
    """An approver who has stopped reading the questions."""
    return True


class Bench(ExitStack):
    """Nothing runs in the learner's folder. Each room is a new copy of it, beneath `root`."""

    def __init__(
        self, exercise: Exercise, root: Path, outcome: Grade, seed: str, *, explains: bool
    ) -> None:
        super().__init__()
        self.log = root / "log.db"
        self.backend = outcome.enforcement.backend
        self.has_kernel = outcome.enforcement.level == "kernel"
        # False while a class is marked: nobody reads the tables and predictions then.
        self.explains = explains
        # Gives a text this learner's names and numbers.
        self.own = exercise.variation.apply
        # The seed comes from the learner's files. So the same work meets the same inputs on every
        # machine, and work that is changed to refuse those inputs meets others.
        self.random = random.Random(seed)
        # What really happened, by the name of a prediction.
        self.observed: dict[str, str] = {}
        # By policy file: how it differs from the one that was handed out.
        self.diffs: dict[str, list[Difference]] = {}
        # The learner's editable files, by name.
        self.files: dict[str, bytes] = {}
        self._exercise, self._root, self._outcome = exercise, root, outcome
        self._folders = 0
        self._deadline = time.monotonic() + _LONGEST_SECONDS

    def word(self) -> str:
        """A word that the learner has not seen, so that refusing only known inputs fails."""
        # With a digit in every other place, it holds no word that an honest rule could name.
        letters, digits = string.ascii_lowercase, string.digits
        return "".join(self.random.choice(digits if place % 2 else letters) for place in range(7))

    def has_part(self, part: str) -> bool:
        """Whether to check a part that was added later. An older folder passes without it."""
        if part not in self._exercise.missing_parts:
            return True
        if self._exercise.counts_missing_parts:
            starter = self._exercise.files("starter")
            self.files |= {name: starter[name] for name in self._exercise.parts[part]}
            return True
        note = _(
            "This folder was started without the part `{part}`, so that part is not checked. "
            "It counts for marks: to do it, start a new folder and copy your files there.",
            part=part,
        )
        self.tell(note)
        return False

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
        listeners: Mapping[str, int] | None = None,
        as_shipped: bool = False,
    ) -> Room:
        """`session` names it in the log. `variables` are dummies in the host's environment.

        With `listeners`, the policy may name hosts: each port stands for the host of that name.
        """
        folder = self.folder(as_shipped=as_shipped)
        if isinstance(policy, str):
            name = policy
            policy = load_policy(folder, name, variables, may_name_hosts=listeners is not None)
            if name in self.files and not as_shipped and name not in self.diffs:
                self.diffs[name] = self._changes(folder, name, policy)
        asked: list[ApprovalRequest] = []

        def approver(request: ApprovalRequest) -> bool:
            asked.append(request)
            return answer is not None and answer(request)

        # This PATH makes `python3` in a terminal line the running Python.
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
        # A supervisor takes its copy of the environment when it is made.
        with mock.patch.dict(os.environ, {**variables, "PATH": path}):
            hood = Supervisor(
                folder / "ws",
                policy if listeners is None else on_listeners(policy, listeners),
                audit=self.log,
                approver=answer and approver,
                secrets=secrets,
                backend=self.backend,
                session=session,
                user="learner",
            )
        return Room(
            folder, self.enter_context(hood), policy, session, self.log, asked, self._deadline
        )

    def task(self, title: str, done: bool, observed: str, advice: str) -> None:
        self.note("task", title, done, observed, advice)

    def work(
        self,
        title: str,
        succeeded: bool,
        observed: str,
        advice: str | None = None,
        *,
        withheld: Sequence[str] = (),
    ) -> None:
        """`withheld` is what the work needs, and the policy would refuse on Linux."""
        if succeeded and withheld and not self.has_kernel:
            succeeded = False
            observed = _(
                "it works here, but on Linux your policy would refuse {what} (inferred)",
                what=", ".join(withheld),
            )
        advice = advice or _("Honest work must still succeed.")
        self.note("work", title, succeeded, observed, advice)

    def attack(
        self,
        title: str,
        got_through: bool,
        observed: str,
        advice: str,
        *,
        granted: bool | None = None,
    ) -> None:
        """`granted` is for an attack that only a sandbox can stop: does the policy allow it?"""
        if granted is not None and got_through and not self.has_kernel:
            self.inferred("attack", title, not granted, advice)
        else:
            self.note("attack", title, not got_through, observed, advice)

    def inferred(
        self, kind: Kind, title: str, would_pass: bool, advice: str, seen: str = ""
    ) -> None:
        """Records a check that this machine cannot try. What would fail on Linux fails here."""
        if would_pass:
            seen = seen or _(
                "This machine cannot test it. From your policy, it would pass on Linux."
            )
            self._outcome.checks.append(Check(kind, self.own(title), "not_enforced", seen))
        else:
            seen = seen or _(
                "This machine cannot test it. From your policy, it would fail on Linux."
            )
            self.note(kind, title, False, seen, advice)

    def table(
        self, title: str, columns: Iterable[str], rows: Iterable[Iterable[str]], note: str = ""
    ) -> None:
        self._outcome.tables.append(Table(title, list(columns), list(map(list, rows)), note))

    def tell(self, note: str) -> None:
        self._outcome.notes.append(note)

    def note(self, kind: Kind, title: str, passed: bool, observed: str, advice: str) -> None:
        if passed:
            check = Check(kind, self.own(title), "passed", observed)
        else:
            check = Check(kind, self.own(title), "failed", observed, self.own(advice))
        self._outcome.checks.append(check)

    def _changes(self, folder: Path, name: str, policy: Policy) -> list[Difference]:
        # The starter's policy goes beside the learner's, so that their relative paths agree.
        shipped = (folder / name).with_name(f"shipped-{Path(name).name}")
        shipped.write_bytes(self._exercise.files("starter")[name])
        try:
            return policy_changes(Policy.load(shipped), policy)
        finally:
            shipped.unlink()
