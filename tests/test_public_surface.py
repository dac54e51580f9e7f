"""Programs are written against these names. A change to one must show in public_surface.txt."""

import argparse
import dataclasses
import inspect
import subprocess
import sys
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import pytest

import fumehood.executor
from fumehood.cli.parser import _build
from fumehood.executor.admission.grants import Grant
from fumehood.executor.host.spawning import Spawned
from fumehood.executor.policy.document import (
    CredentialEntry,
    Document,
    GlobalRules,
    Permissions,
    RateLimit,
    SandboxSettings,
    Session,
    ToolEntry,
)
from fumehood.executor.result import Alert, Effect, Finding
from fumehood.executor.tools.tool import ToolInfo
from fumehood.labs.course import outcome
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.catalogue import EXERCISES
from fumehood.labs.course.room import Room
from fumehood.profiles.denials import Denial
from fumehood.profiles.job import BackgroundJob, Connection, Enforcement, Usage

# No program imports these, but it reads their fields or writes them in a policy.
REACHABLE = (
    *(Grant, Alert, Effect, Finding, Enforcement, Usage, Denial, ToolInfo, BackgroundJob, Spawned),
    *(Connection, CredentialEntry),
    *(Document, Session, RateLimit, SandboxSettings, ToolEntry, Permissions, GlobalRules),
    *(outcome.Grade, outcome.Check, outcome.Prediction, outcome.Table),
)
FOR_CHECKERS = {
    *("room", "word", "task", "work", "attack", "table"),
    *("call", "run", "python", "plant", "text", "exists", "rows"),
}


def parameters(name, function):
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name not in ("self", "cls"):
            where = "" if each.kind == each.KEYWORD_ONLY else f"{place}: "
            yield f"{name}({where}{each.name}{'' if each.default is each.empty else '=...'})"


def python_names():
    exported = [getattr(fumehood.executor, name) for name in fumehood.executor.__all__]
    for item in (*exported, *REACHABLE):
        name = item.__name__
        if inspect.isfunction(item) or name in ("Supervisor", "Decision"):
            yield from parameters(name, item)
        elif item in exported:
            yield name
        if dataclasses.is_dataclass(item):
            yield from (f"{name}.{f.name}" for f in dataclasses.fields(item) if f.name[0] != "_")
        yield from (f"{name}.{field}" for field in getattr(item, "_fields", ()))
        yield from (
            f"{name}.{k}" for k, v in vars(item).items() if isinstance(v, property) and k[0] != "_"
        )
        if inspect.isclass(item) and (item in exported or item in (Grant, Spawned)):
            for member in vars(item):
                if member[0] != "_" and inspect.isroutine(function := getattr(item, member)):
                    yield from parameters(f"{name}.{member}", function)


def command_line(parser):
    flags = sorted(flag for action in parser._actions for flag in action.option_strings)
    yield " ".join([parser.prog, *(flag for flag in flags if flag not in ("-h", "--help"))])
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for each in action.choices.values():
                yield from command_line(each)


def surface():
    for item in (Bench, Room):  # What a teacher's checker is written against.
        for name in FOR_CHECKERS.intersection(vars(item)):
            yield from parameters(f"{item.__name__}.{name}", getattr(item, name))
    exercises = (f"exercise {each.number} {each.name}" for each in EXERCISES)
    yield from (*python_names(), *command_line(_build()), *exercises)


def test_names_are_pinned():
    pinned = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    assert set(surface()) == set(pinned)


@pytest.mark.parametrize(
    "package", ["adapters", "audit", "cli", "executor", "labs", "language", "profiles"]
)
def test_types_are_shipped(package):
    assert (files(f"fumehood.{package}") / "py.typed").is_file()


def test_top_level_has_every_public_name_and_loads_none_early():
    code = "import sys, fumehood as f; print(f.__version__, 'fumehood.executor' in sys.modules)"
    assert python_says("-c", code) == [version("fumehood"), "False"]
    assert python_says("-m", "fumehood", "--version") == ["fumehood", fumehood.__version__]
    for name in fumehood.executor.__all__:
        assert getattr(fumehood, name) is getattr(fumehood.executor, name)


def python_says(*words):
    return subprocess.check_output([sys.executable, "-P", *words], text=True).split()


def test_a_plain_command_does_not_load_the_private_copys_code(workspace, log):
    """Imports take most of the time of `fumehood exec`."""
    code = "import sys, fumehood.cli.main as m; print(m.main(), *sys.modules)"
    words = ["exec", "--workspace", workspace, "--audit", log, "--", sys.executable, "-c", ""]
    status, *loaded = python_says("-c", code, *words)
    assert (status, "fumehood.executor.supervisor" in loaded) == ("0", True)
    assert not {"fumehood.workspace.views.private_copy", "pydantic", "asyncio"} & {*loaded}
