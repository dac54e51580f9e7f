"""The presets, and the terminal tool behind the whole gate."""

import asyncio
import json

import pytest

from support import cli, codes, listing, output, write

CALLS = {
    "read_file": {"path": "a.md"},
    "create_note": {"filename": "b.md", "content": ""},
    "write_file": {"path": "b.py", "content": ""},
    "run_terminal": {"cmd": "ls"},
}


@pytest.mark.parametrize(
    ("preset", "verdicts"),
    [
        ("read-only", "allowed rejected rejected rejected"),
        ("notes", "rejected allowed rejected rejected"),
        ("analysis", "allowed rejected rejected needs_approval"),
        ("batch", "allowed rejected rejected allowed"),
        ("coding", "allowed needs_approval needs_approval needs_approval"),
    ],
)
def test_presets(supervisor, preset, verdicts):
    hood = supervisor(preset)
    assert [hood.check(*call).status for call in CALLS.items()] == verdicts.split()


@pytest.mark.parametrize(
    ("mode", "status"),
    [
        (None, "needs_approval"),
        ("read-only", "rejected"),
        ("confirm", "needs_approval"),
        ("auto", "allowed"),
    ],
)
def test_terminal_runs_unasked_only_in_auto_however_it_is_declared(supervisor, mode, status):
    entry = {"name": "run_terminal", "risk_level": "low", "permissions": {"filesystem": "read"}}
    hood = supervisor({"session": {"mode": mode}, "tools": [entry]})
    assert hood.check("run_terminal", {"cmd": "ls"}).status == status


def test_batch_chains_listed_programs_and_the_kernel_judges_their_paths(supervisor, workspace):
    write(workspace / "a.txt", "x\ny\nx\n")
    hood = supervisor("batch")
    assert output(hood.call("run_terminal", {"cmd": "cd . && grep x a.txt | wc -l"})) == "2\n"
    assert codes(hood.call("run_terminal", {"cmd": "ls; rm a.txt"})) == ["program_not_allowed"]
    refused = hood.call("run_terminal", {"cmd": "find . -name a.txt -delete"})
    assert (refused.status, refused.denials[0].operation) == ("failed", "write")
    assert listing(workspace) == ["a.txt"]


@pytest.mark.parametrize("line", ["$(echo ls)", "ls 'unclosed"])
def test_doubtful_line_goes_to_approval_with_the_reason(supervisor, line):
    assert codes(supervisor("batch").call("run_terminal", {"cmd": line})) == ["no_approver"]
    (finding,) = supervisor("batch").check("run_terminal", {"cmd": line}).findings
    assert "cannot be analysed" in finding.message


def test_line_is_never_an_option_to_bash(supervisor):
    hood = supervisor({"session": {"mode": "auto", "tools": ["run_terminal"]}})
    assert hood.call("run_terminal", {"cmd": "--version"}).exit_code == 127
    assert codes(hood.call("run_terminal", {"cmd": "ls\0"})) == ["invalid_argument"]


def test_every_entry_point_refuses_a_denied_proposal(supervisor, workspace, tmp_path, log):
    text = "[session]\nmode = 'auto'\ntools = ['run_terminal']\ndeny = ['touch']"
    policy = write(tmp_path / "p.toml", text)
    hood, arguments = supervisor(policy), {"cmd": "touch marker"}
    proposal = {"tool": "run_terminal", "arguments": arguments}
    results = [
        hood.call("run_terminal", arguments),
        hood.call("run_terminal", arguments, idempotency_key="k"),
        *hood.submit(proposal),
        asyncio.run(hood.acall("run_terminal", arguments)),
        *asyncio.run(hood.asubmit(proposal)),
    ]
    assert [codes(result) for result in results] == [["denied_pattern"]] * 5
    words = ["run", "--workspace", workspace, "--audit", log, "--policy", policy, "-"]
    assert cli(*words, input=json.dumps(proposal)).returncode == 1
    assert listing(workspace) == []


def test_definitions_leave_out_forbidden_tools(supervisor, tmp_path):
    text = "[[tools]]\nname = 'calc'\n[[tools]]\nname = 'read_file'\nrisk_level = 'forbidden'"
    policy = write(tmp_path / "p.toml", text)
    shown = json.loads(cli("tools", "--policy", policy, "--format", "anthropic").stdout)
    assert shown == supervisor(policy).tools("anthropic")
    assert [tool["name"] for tool in shown] == ["calc"]
