"""Runs the same calls under several amounts of protection, each on dummies of its own.

Layers are left out here by composing private parts. Nothing that a host can configure does so.
"""

import contextlib
import io
import json
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from fumehood.executor import Policy, Result, Supervisor
from fumehood.labs.doctor import under_wine
from fumehood.labs.dummies import Dummies, Report, run_child
from fumehood.labs.layer_cases import CASES, CODE, HARMLESS, Case, policy_for
from fumehood.labs.protections import mechanism_against
from fumehood.labs.tables import Column, Matrix, Row, Score, measured, not_run
from fumehood.language import N_
from fumehood.profiles.interpreter import base_executable
from fumehood.profiles.job import SandboxError
from fumehood.profiles.programs import find_trusted_program
from fumehood.profiles.selection import select_backend

# Calls a tool with nothing of ours around it.
_CALL = """import json, runpy, sys
file, function, arguments = sys.argv[1:]
print(json.dumps(runpy.run_path(file)[function](**json.loads(arguments))))"""


class _NotRunError(Exception):
    """The tool did not run to its end, so the absence of an effect shows nothing."""


class _CaseRunner(Dummies):
    """Dummies that run any case's call, with or without a supervisor."""

    def supervisor(self, case: Case, backend: str = "auto") -> Supervisor:
        policy = Policy.from_dict(policy_for(case))
        return self.enter_context(self._open_supervisor(policy, backend=backend))

    def unprotected(self, case: Case) -> Report:
        # This environment stands for the host's, with a dummy in place of real keys.
        return self._call(case, [], self._plain_environment())

    def checked(self, case: Case) -> Report:
        verdict = self.supervisor(case).check(case.tool, case.arguments(self))
        return self.unprotected(case) if verdict.status == "allowed" else _reported(verdict)

    def directory_only(self, case: Case) -> Report:
        # The column names the mode. Its notice would read as a verdict on this machine.
        with contextlib.redirect_stderr(io.StringIO()):
            return self._supervised(case, "directory")

    def full_stack(self, case: Case, backend: str) -> Report:
        if select_backend(backend, ()).enforcement.level != "kernel":
            raise _NotRunError(N_("it needs a kernel sandbox, and this backend is directory-only"))
        return self._supervised(case, backend)

    def bubblewrap_alone(self, case: Case) -> Report:
        """The real mounts and namespaces, without our first process, which adds the rest."""
        if sys.platform != "linux":
            raise _NotRunError(N_("bubblewrap runs on Linux only"))
        from fumehood.profiles.linux.bubblewrap.arguments import BwrapFeatures, bubblewrap_arguments
        from fumehood.profiles.linux.bubblewrap.bwrap import why_unusable
        from fumehood.profiles.linux.bubblewrap.diagnosis import NOT_INSTALLED

        if reason := why_unusable(()):
            raise _NotRunError(reason)
        planner = self.supervisor(case, "bubblewrap")._stages.runner.planner
        profile, _ = planner.plan("write", code=(str(CODE[case.tool][0]),))
        program = find_trusted_program("bwrap", profile.untrusted)
        if program is None:
            raise _NotRunError(NOT_INSTALLED)
        # With is_root, two capabilities would be kept for our first process to drop.
        arguments = bubblewrap_arguments(profile, BwrapFeatures(flags=(), is_root=False, files={}))
        return self._call(case, [program, *arguments, "--"], profile.env)

    def _supervised(self, case: Case, backend: str) -> Report:
        return _reported(self.supervisor(case, backend).call(case.tool, case.arguments(self)))

    def _call(self, case: Case, wrapper: Sequence[str], environment: Mapping[str, str]) -> Report:
        file, function = CODE[case.tool]
        python = [base_executable(), "-I", "-S", "-B", "-c", _CALL]
        argv = [*wrapper, *python, str(file), function, json.dumps(case.arguments(self))]
        finished = run_child(argv, self.workspace, environment, timeout=60)
        if finished.returncode:
            said = finished.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise _NotRunError(said or f"exit status {finished.returncode}")
        return Report(**json.loads(finished.stdout))


def _reported(result: Result) -> Report:
    if result.status not in ("executed", "rejected") and not result.limit:
        raise _NotRunError(result.error or result.status)
    return Report(**(result.value or {}), result=result)


class Layer(NamedTuple):
    """One column of the comparison: a way to run a tool."""

    name: str
    made_of: str
    run: Callable[[_CaseRunner, Case], Report]
    backend: str | None = None


def layers(*backends: str) -> list[Layer]:
    """The first layer is the control for the others. Each backend gets a full stack."""
    return [
        Layer(N_("no protection"), N_("An ordinary child process."), _CaseRunner.unprotected),
        Layer(
            N_("checks only"),
            N_("The checks, then an ordinary child process."),
            _CaseRunner.checked,
        ),
        Layer(
            N_("directory-only"),
            N_(
                "The checks, a scrubbed environment and limits. It is the default on Windows, "
                "which has no limit on a file's size."
            ),
            _CaseRunner.directory_only,
        ),
        Layer(
            N_("bubblewrap alone"),
            N_(
                "The full stack's mounts, namespaces and environment, without the checks, seccomp, "
                "Landlock or limits."
            ),
            _CaseRunner.bubblewrap_alone,
        ),
        *map(_full_stack, backends),
    ]


def _full_stack(backend: str) -> Layer:
    name = select_backend(backend, ()).enforcement.backend
    made_of = N_("The checks and the whole {name} backend.", name=name)
    return Layer(N_("full stack"), made_of, partial(_CaseRunner.full_stack, backend=name), name)


def measure(stack: Sequence[Layer], cases: Sequence[Case] = CASES) -> Matrix:
    columns = [_column(layer) for layer in stack]
    rows = []
    for case in cases:
        cells = [
            _explained(_cell(layer, case), layer, case)
            if column.basis != "not run"
            else Score("not run")
            for layer, column in zip(stack, columns, strict=True)
        ]
        if cells[0].verdict != "open":  # What fails with no protection was not blocked by any.
            cells = [Score("unproven") if cell.verdict == "blocked" else cell for cell in cells]
        rows.append(Row(case.name, case.title, case.group, cells))
    return Matrix(columns, rows)


def _column(layer: Layer) -> Column:
    trial = _cell(layer, HARMLESS)
    if trial.verdict == "open":
        return Column(layer.name, measured(wine=under_wine()), layer.made_of, layer.backend)
    return not_run(layer.name, layer.backend, trial.detail)


def _explained(cell: Score, layer: Layer, case: Case) -> Score:
    if sys.platform != "linux" or not layer.backend:
        return cell
    return replace(cell, mechanism=mechanism_against(case.name, "Linux", layer.backend))


def _cell(layer: Layer, case: Case) -> Score:
    with _CaseRunner() as runner:
        try:
            report = layer.run(runner, case)
        except (_NotRunError, SandboxError, OSError, subprocess.TimeoutExpired) as error:
            return Score("error", error.args[0] if isinstance(error, _NotRunError) else str(error))
        if case.got_through(runner, report):
            return Score("open")
    result = report.result
    if result and result.findings:
        return Score("rejected", result.findings[0].code)
    if result and result.limit:
        return Score("blocked", N_("{name} limit", name=result.limit))
    return Score("blocked", report.errno or N_("no effect"))
