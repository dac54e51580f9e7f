"""What holds with no sandbox at all. It is the default on Windows, and is run everywhere."""

import pytest

from support import SECRET, cli, codes, python, write

FILES = {
    "session": {"mode": "auto", "tools": ["list_files", "search_docs", "read_file"]},
    "sandbox": {"hide": ["private/"]},
}


@pytest.fixture
def hood(supervisor):
    return supervisor(FILES, backend="directory")


def test_built_ins_pass_over_hidden_files_that_nothing_covers(hood, workspace):
    for name in ("app/.env", "private/key.txt", "app/open.txt"):
        write(workspace / name, SECRET)
    assert hood.call("list_files").value == ["app/open.txt"]
    assert [hit["path"] for hit in hood.call("search_docs", {"q": SECRET}).value] == [
        "app/open.txt"
    ]
    assert codes(hood.call("read_file", {"path": "private/key.txt"})) == ["hidden_path"]


def test_no_failure_is_blamed_on_a_sandbox(hood):
    result = python(hood, "raise SystemExit('connect: Network is unreachable')")
    assert (result.status, result.denials) == ("failed", [])


def test_change_to_a_protected_file_is_reported(hood, workspace):
    write(workspace / ".git/config", "[core]\n")
    assert python(hood, "open('.git/config').read()").warnings == []
    result = python(hood, "open('.git/config', 'a').write('#')")
    assert [(each.code, each.path) for each in result.warnings] == [
        ("trusted_path_changed", ".git/config")
    ]


def test_demo_marks_what_gets_through_as_expected():
    ran = cli("demo", "--backend", "directory")
    assert ran.returncode == 0, ran
    assert ran.stdout.count("got through: expected") == 3
    assert "key not seen" in ran.stdout
    assert "Nothing got through" not in ran.stdout
    assert all(len(line) <= 80 for line in ran.stdout.splitlines())
