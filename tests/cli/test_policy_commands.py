import json

import pytest

from support import cli, listing, write


def proposals(*calls):
    return "".join(json.dumps({"name": name, "arguments": given}) + "\n" for name, given in calls)


def report(*words, **options):
    done = cli("policy", "diff", *words, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refusal(*words, **options):
    done = cli("policy", *words, **options)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    return line


CALC = ("calc", {"expression": "1+1"})
WRITE = ("write_file", {"path": "a.md", "content": "x"})


def test_init_prints_or_writes_a_policy_that_loads(tmp_path):
    file = tmp_path / "policy.toml"
    assert cli("policy", "init", file).returncode == 0
    assert file.read_text() == cli("policy", "init").stdout
    assert cli("policy", "diff", "read-only", file).stdout.endswith("allows the same.\n")


def test_init_never_overwrites(tmp_path):
    file = write(tmp_path / "policy.toml", "mine")
    (tmp_path / "link.toml").symlink_to("absent")
    assert "already exists" in refusal("init", file)
    assert "already exists" in refusal("init", tmp_path / "link.toml")
    assert file.read_text() == "mine"
    assert listing(tmp_path) == ["link.toml", "policy.toml"]


@pytest.mark.parametrize(("name", "reason"), [("p.json", "is TOML"), ("no/p.toml", "cannot write")])
def test_init_refuses_an_unusable_name(tmp_path, name, reason):
    assert reason in refusal("init", tmp_path / name)
    assert listing(tmp_path) == []


def test_diff_for_people(tmp_path):
    write(tmp_path / "a", "[session]\ndeny = ['nc']\n[sandbox]\nenv = ['TZ']")
    write(tmp_path / "b", "[session]\nscan = true\n[sandbox]\nenv = ['TZ', 'CC']\ncpu = 5")
    done = cli(
        "policy", "diff", "a", "b", "--proposals=-", input=proposals(CALC) + "{\n", cwd=tmp_path
    )
    assert done.returncode == 0
    assert done.stdout.splitlines() == [
        "Compared with a, b",
        "adds:",
        '  session.deny: no longer lists "nc"',
        '  sandbox.env: now lists "CC"',
        "removes:",
        "  sandbox.cpu: unset -> 5.0",
        "changes:",
        "  session.scan: false -> true",
        "",
        "Verdicts that change: 0 of 2 (1 unreadable)",
    ]


def test_diff_as_json(tmp_path):
    write(tmp_path / "a", "global_rules.allowed_extensions = ['.md']")
    write(tmp_path / "b", "global_rules.allowed_extensions = ['.md', '.py']")
    change = {
        "direction": "adds",
        "key": "global_rules.allowed_extensions",
        "old": [".md"],
        "new": [".md", ".py"],
        "entries": [".py"],
    }
    expected = {"a": "a", "b": "b", "changes": [change], "verdicts": None}
    assert report("a", "b", cwd=tmp_path) == expected


def test_only_changed_verdicts_are_listed_and_nothing_runs_or_is_logged(tmp_path, workspace):
    file = write(tmp_path / "calls.jsonl", proposals(CALC, WRITE))
    b = write(tmp_path / "b.toml", "[session]\nmode = 'auto'\ntools = ['calc', 'write_file']")
    found = report("notes", b, "--proposals", file, "--workspace", workspace)["verdicts"]
    changed = {
        "number": 2,
        "tool": "write_file",
        "old": {"status": "rejected", "codes": ["tool_not_allowed"]},
        "new": {"status": "allowed", "codes": []},
    }
    assert found == {"checked": 2, "unreadable": 0, "changed": [changed]}
    assert listing(tmp_path) == ["b.toml", "calls.jsonl", "ws"]


def test_a_verdict_changes_when_only_its_codes_do():
    lines = cli(
        "policy", "diff", "notes", "read-only", "--proposals=-", input=proposals(WRITE)
    ).stdout
    assert lines.splitlines()[-1] == (
        "  1 write_file: rejected (tool_not_allowed) -> rejected (tool_not_allowed, read_only_mode)"
    )


def test_the_workspace_is_empty_unless_one_is_given(workspace):
    write(workspace / "a.md")
    calls = proposals(("create_note", {"filename": "a.md", "content": "x"}))
    for words, status in (((), "allowed"), (("--workspace", workspace), "needs_approval")):
        found = report("read-only", "notes", "--proposals=-", *words, input=calls, cwd=workspace)
        assert found["verdicts"]["changed"][0]["new"]["status"] == status


def test_unusable_input_is_not_reported_as_no_change(tmp_path):
    absent = tmp_path / "absent"
    assert "did you mean 'notes'" in refusal("diff", "notes", "ntoes")
    assert "cannot read the proposals" in refusal("diff", "notes", "notes", "--proposals", absent)
    assert "stdin" in refusal("diff", "notes", "notes", "--proposals=-", input="{\n")


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_control_characters_are_made_visible(tmp_path, flags):
    odd = "\x1b[2J\u202e"
    a = write(tmp_path / "a.json", json.dumps({"tools": [{"name": "t"}]}))
    tool = {"name": "t", "parameters": {"properties": {odd: {"const": odd}}, "required": [odd]}}
    b = write(tmp_path / f"{odd}.json", json.dumps({"tools": [tool]}))
    printed = cli("policy", "diff", a, b, *flags).stdout
    assert r"properties.\u001b[2J\u202e" in printed
    assert not {"\x1b", "\u202e"} & set(printed)
