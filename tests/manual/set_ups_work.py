"""What the pages on the agent, undo, the terminal and the workspace must have done."""

from fumehood import Supervisor
from support import listing


def _supervisor(reader):
    """With the policy that the page shows."""
    folder = reader.folder
    return Supervisor(folder / "ws", folder / "policy.toml", audit=folder / "log.db")


def _check(hood, command):
    return hood.check("run_terminal", {"cmd": command})


def guides_agent(reader):
    yield
    assert (reader.folder / "ws/area.py").read_text() == "print(3 * 3)\n"
    with _supervisor(reader) as hood:
        assert _check(hood, "pytest -x").status == "allowed"
        assert _check(hood, "git commit").status == "needs_approval"


def guides_undo(reader):
    yield
    assert (reader.folder / "ws/.envrc").read_text() == "export A=1\n"
    assert (reader.folder / "ws/a.txt").read_text() == "keep\n"
    assert {"+export A=1", "+new"} <= {*reader.printed.splitlines()}


def reference_terminal(reader):
    yield
    refused = {
        "/usr/bin/git -C x push": "denied_command",
        "rm -f x -r": "denied_command",
        "cat a.txt": "program_not_allowed",
        "grep curl a.txt": "denied_pattern",
    }
    with _supervisor(reader) as hood:
        assert _check(hood, "git log | wc -l").status == "allowed"
        for command, code in refused.items():
            assert code in [each.code for each in _check(hood, command).findings]


def reference_workspace(reader):
    if reader.backend == "landlock":  # It can share only the whole workspace.
        reader.replace("--live data", "--live .")
    yield
    assert listing(reader.folder / "ws/data") == ["new.csv"]
