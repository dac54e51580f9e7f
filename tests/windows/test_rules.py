"""What is decided for Windows in pure code, so these run on every platform."""

import ntpath
import os
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fumehood.executor import Policy, Result
from fumehood.executor.admission.checks import Rules, judge
from fumehood.executor.admission.shell.rules import TerminalRules
from fumehood.executor.call import Call, Place
from fumehood.executor.formats.proposal import Proposal
from fumehood.executor.policy.tool_entries import registry_for
from fumehood.executor.tools.templates import check_values
from fumehood.profiles.environment import child_environment
from fumehood.profiles.profile import within_any
from fumehood.profiles.windows.command_line import (
    UnsafeArgumentError,
    command_line,
    find_program,
    would_leave,
)
from fumehood.workspace.guards.hiding import HideRules
from fumehood.workspace.paths.files import open_then_confirm
from fumehood.workspace.paths.location import Location
from support import SECRET, write

SYSTEM = {"SYSTEMROOT": r"C:\Windows"}


def windows_rules(programs=None, deny=(), deny_commands=()):
    policy = Policy.from_dict({"session": {"tools": ["read_file", "run_terminal"]}})
    document = policy._document
    terminal = TerminalRules(programs, deny, deny_commands)
    return Rules(registry_for(policy), document.global_rules, terminal, windows=True)


def call_of(proposal):
    blank = Result(call_id="", session_id="", tool="", status="allowed", enforcement=None)
    return Call(proposal, blank, mode="auto")


def judge_line(line, rules):
    call = call_of(Proposal("run_terminal", {"cmd": line}))
    return [finding.code for finding in judge(call, rules, None)], call.approval_reason


@pytest.mark.parametrize(
    ("path", "code"),
    [
        (r"docs\a.md", None),
        (r".\docs\..\a.md", None),
        (r"C:\ws\a.md", None),
        ("console.txt", None),
        (r"\\server\share\a", "path_traversal"),
        (r"/\server/share", "path_traversal"),
        (r"\\?\C:\ws\a", "path_traversal"),
        (r"\\.\pipe\a", "path_traversal"),
        (r"\??\C:\ws\a", "path_traversal"),
        (r"\ws\a", "path_traversal"),
        ("C:a.md", "invalid_path"),
        ("a.md:stream", "invalid_path"),
        (r"C:\ws\.env::$DATA", "invalid_path"),
        (".env.", "invalid_path"),
        (r".git \config", "invalid_path"),
        (r".. \a", "invalid_path"),
        (".en<", "invalid_path"),
        ("CON", "reserved_name"),
        (r"docs\Nul .txt", "reserved_name"),
        (r"lpt²\a", "reserved_name"),
    ],
)
def test_hazardous_path_is_refused_without_being_looked_up(path, code):
    looked_up = []

    def look(path):
        looked_up.append(path)
        return Place(Location(path, path, "file"))

    proposal = Proposal("read_file", {"path": path})
    findings = judge(call_of(proposal), windows_rules(), look)
    assert ([each.code for each in findings], looked_up) == (([code], []) if code else ([], [path]))
    assert judge(call_of(proposal), replace(windows_rules(), windows=False), look) == []


@pytest.mark.parametrize("path", ["secrets/a", "SECRETS/a"])
def test_hiding_ignores_case_where_names_do(path):
    for ignore_case in (True, False):
        rules = HideRules(["Secrets/"], ignore_case=ignore_case)
        assert bool(rules.match(path, is_folder=False) or rules.lies_in_hidden(path)) == ignore_case


@pytest.mark.parametrize("rule", [{"programs": ["echo"]}, {"deny_commands": ["git push"]}])
def test_cmd_line_is_in_doubt_where_bash_would_see_one_harmless_program(rule):
    line = "echo 'a & git push & echo '"  # Single quotes mean nothing to cmd.
    rules = windows_rules(**rule)
    assert judge_line(line, replace(rules, windows=False)) == ([], None)
    assert "cmd.exe" in judge_line(line, rules)[1]
    assert judge_line(line, windows_rules()) == ([], None)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("curl x", ["denied_pattern"]),
        ('C^U"R"L x', ["denied_pattern"]),
        ("echo curly", []),
        ("echo a\necho b", ["invalid_argument"]),
        pytest.param("echo " + "a" * 8000, ["invalid_argument"], id="too long"),
    ],
)
def test_cmd_line_findings(line, expected):
    assert judge_line(line, windows_rules(deny=[r"\bcurl\b"])) == (expected, None)


def test_template_gives_cmd_no_syntax():
    def codes(program, value):
        return [each.code for each in check_values([program, "/c", "type", "{x}"], {"x": value})]

    assert codes("CMD.exe", "a&b") == ["invalid_argument"]
    assert codes("CMD.exe", "a b") == codes("other", "a&b") == []


@pytest.mark.parametrize("argument", ["a&b", "a|b", 'a"b', "%PATH%", "!x!", "a\nb", "a>b", ")"])
def test_batch_file_gets_no_argument_that_cmd_would_read(argument):
    with pytest.raises(UnsafeArgumentError):
        command_line(r"C:\bin\run.CMD", [argument], SYSTEM)
    assert command_line(r"C:\bin\run.exe", [argument], SYSTEM)[0] == r"C:\bin\run.exe"


def test_batch_file_arguments_stay_apart():
    _, line = command_line(r"C:\a b\run.bat", ["-x", "", "a=b", "c d\\"], SYSTEM)
    assert line.endswith(r'cmd.exe /d /v:off /s /c ""C:\a b\run.bat" -x "" "a=b" "c d\\""')


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("git", r"C:\bin\git.exe"),
        ("planted", None),
        ("planted.bat", None),
        ("./planted", r"C:\ws\planted.bat"),
        ("./planted.bat.", None),
        (r"C:\bin\git.exe", r"C:\bin\git.exe"),
    ],
)
def test_workspace_program_is_found_only_by_its_path(name, expected):
    files = {r"C:\bin\git.exe", r"C:\ws\git.exe", r"C:\ws\planted.bat", r"C:\ws\planted.bat."}
    assert find_program(name, r"C:\ws", [r"C:\bin"], files.__contains__) == expected


def test_cmd_is_not_started_where_it_would_change_folder():
    assert would_leave("cmd.exe", r"\\server\share\ws")
    assert not would_leave("cmd.exe", r"C:\ws")
    assert not would_leave(r"C:\bin\git.exe", r"\\server\share\ws")


def test_environment_has_what_windows_needs_and_what_is_granted():
    host = {**SYSTEM, "PATHEXT": ".EXE", "TZ": "UTC", "SETTING": SECRET, "APPDATA": r"C:\real"}
    given = child_environment(host, ["tz"], windows=True)
    assert given.keys() & host.keys() == {"SYSTEMROOT", "PATHEXT", "TZ"}
    assert not child_environment(host, ["tz"], windows=False).keys() & host.keys()


def link_folder(link, target):
    try:
        if os.name == "nt":
            import _winapi

            _winapi.CreateJunction(str(target), str(link))
        else:
            link.symlink_to(target)
    except OSError:
        pytest.skip("junctions cannot be made here")  # Wine has none.


@pytest.mark.parametrize("when", ["before", "between the two looks"])
def test_opening_cuts_off_nothing_through_a_link(workspace, tmp_path, monkeypatch, when):
    outside = write(tmp_path / "outside/a", "kept")
    inside = write(workspace / "plain/a", "old")
    os.close(open_then_confirm(str(workspace), "plain/a", os.O_WRONLY | os.O_TRUNC))
    assert inside.read_text() == ""

    def swap():
        inside.parent.rename(workspace / "moved")
        link_folder(inside.parent, outside.parent)

    real_open = os.open
    with monkeypatch.context() as patch:
        if when == "before":
            swap()
        else:
            patch.setattr(os, "open", lambda *arguments: swap() or real_open(*arguments))
        with pytest.raises(OSError, match="link"):
            open_then_confirm(str(workspace), "plain/a", os.O_WRONLY | os.O_TRUNC)
    assert outside.read_text() == "kept"


def test_folders_are_compared_without_case(monkeypatch):
    monkeypatch.setattr("fumehood.profiles.profile.os", SimpleNamespace(path=ntpath, sep="\\"))
    assert within_any(r"C:\ws\__PYCACHE__\a.pyc", [r"C:\ws\__pycache__"])
    assert not within_any(r"C:\ws\__pycache__2", [r"C:\ws\__pycache__"])
