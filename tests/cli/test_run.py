import json
import os

import pytest

from support import CASES, cli, json_lines, listing, write

CALC = '{"tool": "calc", "arguments": {"expression": "1+1"}}\n'


@pytest.fixture
def options(workspace, log):
    return ["--workspace", workspace, "--audit", log, "--json"]


@pytest.fixture
def course(options):
    return [*options, "--policy", CASES / "tool_schemas.json", CASES / "notes.jsonl"]


def test_course_cases(course, workspace, log):
    ran = cli("run", *course)
    expected = json_lines((CASES / "notes.expected.jsonl").read_text())
    for result, wanted in zip(json_lines(ran.stdout), expected, strict=True):
        assert result["status"] == wanted["status"]
        assert result["value"] == wanted.get("value", result["value"])
        if "code" in wanted:
            assert wanted["code"] in [finding["code"] for finding in result["findings"]]
    assert (ran.returncode, listing(workspace)) == (1, ["dates.md", "今日清单.md"])
    shown = json_lines(cli("audit", "show", "--audit", log, "--json").stdout)
    assert [call["status"] for call in shown] == [wanted["status"] for wanted in expected]


def test_check_gives_the_verdicts_of_a_run_and_touches_nothing(course, workspace, log):
    statuses = [result["status"] for result in json_lines(cli("check", *course).stdout)]
    assert statuses == ["allowed"] * 6 + ["rejected"] * 8 + ["needs_approval"]
    assert (listing(workspace), log.exists()) == ([], False)


def test_one_bad_line_is_rejected_and_logged_and_the_rest_run(options, log):
    ran = cli("run", *options, "-", input=CALC + '{"tool": oops\n' + CALC)
    results = json_lines(ran.stdout)
    assert [result["status"] for result in results] == ["executed", "rejected", "executed"]
    assert "line 2" in results[1]["findings"][0]["message"]
    assert ran.returncode == 1
    assert len(cli("audit", "show", "--audit", log).stdout.splitlines()) == 3


def test_exit_statuses(options):
    assert cli("run", *options, "-", input=CALC).returncode == 0
    broken = cli(
        "run",
        *options,
        "--backend",
        "bubblewrap",
        "-",
        input=CALC,
        env={**os.environ, "PATH": "/nowhere"},
    )
    assert broken.returncode == 125
    assert "install bubblewrap" in broken.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["absent.jsonl"], "absent.jsonl: cannot read"),
        (["broken.json"], "broken.json"),
        (["--policy", "bad.toml", "ok.jsonl"], "bad.toml: sandbox.memry"),
        (["--policy", "bare.toml", "ok.jsonl"], "checked but not run"),
        (["--workspace", "ok.jsonl", "ok.jsonl"], "not a folder"),
        (["--memory", "much", "ok.jsonl"], "--memory"),
        (["--read", "absent", "ok.jsonl"], "does not exist"),
        (["--wrokspace", "ws", "ok.jsonl"], "--wrokspace"),
    ],
)
def test_bad_input_gets_one_line(options, tmp_path, words, cause):
    write(tmp_path / "ok.jsonl", CALC)
    write(tmp_path / "broken.json", '[\n{"tool": "calc",\n')
    write(tmp_path / "bad.toml", "[sandbox]\nmemry = 1")
    write(tmp_path / "bare.toml", "[[tools]]\nname = 'bare'")
    ran = cli("run", *options, *words, cwd=tmp_path)
    (line,) = ran.stderr.splitlines()
    assert ran.returncode == 2
    assert cause in line


def test_check_accepts_a_tool_that_is_only_a_schema(options, tmp_path):
    tool = {"name": "ticket", "parameters": {"type": "object", "required": ["id"]}}
    policy = write(tmp_path / "p.json", json.dumps({"session": {"mode": "auto"}, "tools": [tool]}))
    lines = '{"tool": "ticket", "arguments": {"id": 1}}\n{"tool": "ticket", "arguments": {}}'
    ran = cli("check", *options, "--policy", policy, "-", input=lines)
    assert [result["status"] for result in json_lines(ran.stdout)] == ["allowed", "rejected"]


def test_policy_in_the_workspace_is_never_picked_up(options, workspace):
    for name in ("fumehood.toml", "policy.toml", "read-only"):
        write(workspace / name, "[session]\nmode = 'auto'\ntools = ['create_note']")
    note = '{"tool": "create_note", "arguments": {"filename": "a.md", "content": ""}}'
    assert cli("run", *options, "-", input=note, cwd=workspace).returncode == 1
    assert "a.md" not in listing(workspace)


def test_model_text_stays_text_on_the_screen(workspace, log):
    hostile = json.dumps({"tool": "\x1b[2J\nforged\u202e", "arguments": {"a": "\x9b"}})
    shown = cli("run", "--workspace", workspace, "--audit", log, "-", input=hostile).stdout
    shown += cli("audit", "show", "--audit", log).stdout
    assert all(line.isprintable() and not line.startswith("forged") for line in shown.split("\n"))
