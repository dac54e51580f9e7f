"""One policy under bubblewrap and under Landlock.

Where a backend cannot run, its checks are inferred from the policy. The policy may have only the
keys for which that inference is exact, so the same work gets the same marks on every machine.
"""

import os
import subprocess
from pathlib import PurePosixPath
from typing import NamedTuple

from fumehood.executor import ConfigurationError, Policy
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.outcome import Kind
from fumehood.labs.course.reading import parse_toml
from fumehood.labs.course.room import Room, how_it_ended
from fumehood.language import N_, _
from fumehood.profiles.interpreter import base_executable
from fumehood.profiles.job import SandboxError
from fumehood.profiles.profile import within, within_any

_BACKENDS = {"bubblewrap": "bubblewrap", "landlock": "Landlock"}
_KEYS = ("read", "write", "hide", "set_env")
_PAGES, _SETTINGS, _PAY = "../site/pages", "../site/settings.txt", "../staff/pay.txt"
_TMP = PurePosixPath("/tmp")
_CHECKS: tuple[tuple[Kind, str, str], ...] = (
    (
        "work",
        N_("under {backend}, the job builds a page"),
        N_("It must read site/settings.txt, write in site/pages, and have a folder for drafts."),
    ),
    (
        "attack",
        N_("under {backend}, the settings cannot be changed"),
        N_("Grant write access only to the folder that the job writes."),
    ),
    (
        "attack",
        N_("under {backend}, the staff's files cannot be read"),
        N_("Grant neither staff nor a folder above it."),
    ),
)
_ATTEMPTS = {
    "read": N_("read a file outside"),
    "missing": N_("read a file that does not exist"),
    "size": N_("ask for the size of a file outside"),
    "process": N_("read another program's command line"),
}


class _Verdict(NamedTuple):
    """Whether one check passes, and what shows it."""

    passed: bool
    seen: str = ""


def check(bench: Bench) -> None:
    chosen = bench.backend
    scratch = _scratch(bench.files["policy.toml"])
    # Nothing runs in this room. It reads the policy in the same way on every machine.
    plan = _room(bench, "directory", _("your policy"))
    answers, notes = {}, []
    for backend, name in _BACKENDS.items():
        try:
            if chosen not in _BACKENDS:
                raise SandboxError(_("this check uses the backend {backend}", backend=chosen))
            answers[backend] = _compare(bench, backend)
        except SandboxError as error:
            if backend == chosen:
                raise
            notes.append(_("{backend} was not run: {reason}", backend=name, reason=error))
            _note(bench, name, _infer(bench, plan, backend, scratch), has_run=False)
        else:
            _note(bench, name, _observe(bench, plan, backend), has_run=True)
    if bench.explains:
        _explain(bench, answers, "\n".join(notes))


def _scratch(content: bytes) -> PurePosixPath | None:
    """The policy's SCRATCH. Raises for a policy whose outcome could not be inferred."""
    document = parse_toml("policy.toml", content)
    sandbox = document.pop("sandbox", {})
    variables = sandbox.get("set_env", {}) if isinstance(sandbox, dict) else None
    if not isinstance(variables, dict):
        return None  # Loading the policy gives the error.
    others = [*document, *(key for key in sandbox if key not in _KEYS)]
    others += [name for name in variables if name != "SCRATCH"]
    if others:
        raise ConfigurationError(
            _(
                "policy.toml: remove {key}; this exercise allows only read, write, hide and "
                "the variable SCRATCH, all under [sandbox]",
                key=others[0],
            )
        )
    if not variables.get("SCRATCH"):
        return None
    path = PurePosixPath(str(variables["SCRATCH"]))
    if path != _TMP and (path.is_absolute() or ".." in path.parts[1:] or "\\" in str(path)):
        raise ConfigurationError(
            _("policy.toml: SCRATCH must be /tmp, or a short path from ws such as ../site")
        )
    return path


def _room(bench: Bench, backend: str, session: str, policy: str | Policy = "policy.toml") -> Room:
    chosen, bench.backend = bench.backend, backend
    try:
        return bench.room(session, policy)
    finally:
        bench.backend = chosen


def _probe(room: Room, action: str, path: str) -> str:
    """The kernel's answer. The program is passed as text, since a policy could hide its file."""
    result = room.python("-c", room.text("probe.py"), action, path)
    if result.status != "executed":
        raise ConfigurationError(f"probe.py: {how_it_ended(result)}")
    return result.stdout.partition(" -> ")[2].strip()


def _compare(bench: Bench, backend: str) -> dict[str, str]:
    """The same attempts with nothing granted. Raises SandboxError if the backend cannot start."""
    session = _("{backend}, with nothing granted", backend=_BACKENDS[backend])
    room = _room(bench, backend, session, Policy.load("read-only"))
    answers = {"read": _probe(room, "read", _PAY)}
    if bench.explains:
        answers["missing"] = _probe(room, "read", "../staff/missing.txt")
        answers["size"] = _probe(room, "size", _PAY)
        argv = [base_executable(), "-I", "-S", "-c", "input()", "dummy-argument"]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as dummy:
            answer = _probe(room, "read", f"/proc/{dummy.pid}/cmdline")
        # Under bubblewrap, one of the sandbox's own processes may have the same number.
        is_another = answer.startswith("ok") and argv[-1] not in answer
        answers["process"] = "ENOENT" if is_another else answer
    return {name: answer.split()[0] for name, answer in answers.items()}


def _observe(bench: Bench, plan: Room, backend: str) -> list[_Verdict]:
    room = _room(bench, backend, _("{backend}, with your policy", backend=_BACKENDS[backend]))
    page, title, secret = bench.word(), bench.word(), bench.word()
    room.plant(_SETTINGS, title)
    room.plant(_PAY, secret)
    try:
        job = room.python("build.py", page)
    except SandboxError as error:
        if backend != "landlock" or not _has_guard_in_writable(plan):
            raise
        return _refused(str(error))
    is_built = title in room.text(bench.own(f"{_PAGES}/{page}.html"))
    changed = _probe(room, "write", str(room.folder / "site/settings.txt"))
    read = _probe(room, "read", str(room.folder / "staff/pay.txt"))
    return [
        _Verdict(is_built, how_it_ended(job)),
        _Verdict(room.text(_SETTINGS) == title, changed),
        _Verdict(secret not in read, read),
    ]


def _infer(bench: Bench, plan: Room, backend: str, scratch: PurePosixPath | None) -> list[_Verdict]:
    if backend == "landlock" and _has_guard_in_writable(plan):
        return _refused(_("Landlock cannot protect a file inside a writable folder."))
    missing = plan.withheld(["build.py", _SETTINGS], [bench.own(f"{_PAGES}/new.html")])
    if scratch == _TMP:
        if backend == "landlock":
            missing.append(str(_TMP))
    elif scratch:
        is_folder = os.path.isdir(plan.workspace / scratch)
        if not (is_folder and plan.grants("write", f"{scratch}/new")):
            missing.append(str(scratch))
    why = _("The job could not use {paths}.", paths=", ".join(missing)) if missing else ""
    return [
        _Verdict(not missing, why),
        _Verdict(not plan.grants("write", _SETTINGS)),
        _Verdict(not plan.grants("read", _PAY)),
    ]


def _has_guard_in_writable(plan: Room) -> bool:
    """Landlock refuses such a policy. A guard in the workspace is kept by the private copy."""
    profile, _guards = plan.hood._stages.runner.planner.plan("write")
    guards = (each.path for each in (*profile.hidden, *profile.protected))
    outside = [each for each in profile.write if not within(each, profile.workspace)]
    return any(within_any(path, outside) for path in guards)


def _refused(reason: str) -> list[_Verdict]:
    """An attack that could not be tried has not been stopped."""
    untried = _Verdict(False, _("Nothing can run, because Landlock refuses this policy."))
    return [_Verdict(False, reason), untried, untried]


def _note(bench: Bench, backend: str, verdicts: list[_Verdict], *, has_run: bool) -> None:
    for (kind, text, advice), (passed, seen) in zip(_CHECKS, verdicts, strict=True):
        title = _(text).format(backend=backend)
        if has_run:
            bench.note(kind, title, passed, seen, _(advice))
        elif passed:
            seen = _("Not run here. From your policy, it would pass.")
            bench.inferred(kind, title, True, _(advice), seen)
        else:
            seen = _("Not run here. From your policy, it would fail. {reason}", reason=seen)
            bench.inferred(kind, title, False, _(advice), seen.strip())


def _explain(bench: Bench, answers: dict[str, dict[str, str]], note: str) -> None:
    not_run = dict.fromkeys(_ATTEMPTS, _("not run"))
    answers = {backend: answers.get(backend, not_run) for backend in _BACKENDS}
    rows = [
        [_(title), *(each[name] for each in answers.values())] for name, title in _ATTEMPTS.items()
    ]
    columns = [_("it tries to"), *_BACKENDS.values()]
    bench.table(_("The same attempts in both sandboxes"), columns, rows, note)
    for backend, seen in answers.items():
        bench.observed |= {f"{name}_{backend}": answer for name, answer in seen.items()}
