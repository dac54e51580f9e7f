"""find_files and grep give the same answers with ripgrep and without."""

import shutil

import pytest

from support import SECRET, git, need, write

FILES = {
    ".gitignore": "build/\n*.log\n!kept.log\n",
    "src/.gitignore": "/made.py\n",
    "top.py": "\ufefftea\r\nTea pot\r\n",
    "src/a.py": "milk\ntea\n",
    "src/deep/b.js": "tea\n",
    "src/deep/made.py": "tea\n",
    "src/made.py": "tea\n",
    "build/c.py": "tea\n",
    ".github/d.yml": "tea\n",
    "gone.log": "tea\n",
    "kept.log": "tea\n",
}


@pytest.fixture(params=["ripgrep", "alone"])
def hood(request, supervisor, workspace, monkeypatch):
    need("rg", "git")
    if request.param == "alone":
        which = shutil.which
        monkeypatch.setattr(shutil, "which", lambda n, **k: None if n == "rg" else which(n, **k))
    for name, text in FILES.items():
        write(workspace / name, text)
    git(workspace, "init")
    return supervisor("agent")


def grep(hood, pattern, **arguments):
    return hood.call("grep", {"pattern": pattern, **arguments})


def files(result):
    return sorted({line.partition(":")[0] for line in result.value})


def test_what_git_ignores_is_left_out(hood, workspace):
    write(workspace / ".git/info/exclude", "b.js\n")
    shown = sorted(git(workspace, "ls-files", "--others", "--exclude-standard").split())
    assert hood.call("find_files", {"glob": "*"}).value == shown
    assert files(grep(hood, ".")) == shown
    assert grep(hood, "tea", path="build").value == ["build/c.py:1:tea"]


def test_lines_have_their_file_and_number(hood):
    assert grep(hood, "(?i)^tea( pot)?$", glob="{top,a}.py").value == [
        "src/a.py:2:tea",
        "top.py:1:tea",
        "top.py:2:Tea pot",
    ]
    assert grep(hood, "milk", path="src/a.py").value == ["src/a.py:1:milk"]


def test_globs(hood, workspace):
    for glob, found in {
        "*.py": ["src/a.py", "src/deep/made.py", "top.py"],
        "src/*.py": ["src/a.py"],
        "./*.py": ["top.py"],
        "{./*.py,./src/*.py}": ["src/a.py", "top.py"],
        f"{workspace}/*.py": ["top.py"],
        f"{workspace}/src/*.py": ["src/a.py"],
        "./src/**/*.{js,yml}": ["src/deep/b.js"],
    }.items():
        assert hood.call("find_files", {"glob": glob}).value == found
        assert files(grep(hood, "tea", glob=glob)) == found


def test_glob_outside_the_workspace_is_refused(hood, workspace):
    assert "not in the workspace" in hood.call("find_files", {"glob": f"{workspace}2/*"}).error


def test_hidden_files_links_and_binary_files_are_not_searched(hood, workspace):
    write(workspace / ".env", f"tea={SECRET}\n")
    (workspace / "link").symlink_to(write(workspace.parent / "outside", f"tea={SECRET}\n"))
    write(workspace / "binary", f"\0tea={SECRET}\n")
    write(workspace / "control", "tea=1\n")
    result = grep(hood, "tea=")
    assert (result.value, result.stderr) == (["control:1:tea=1"], "")


def test_pattern_is_never_an_option(hood, workspace):
    write(workspace / "notes", "--files\n")
    assert grep(hood, "--files").value == ["notes:1:--files"]


def test_mistakes_and_empty_answers_are_explained(hood):
    assert "not a valid regular expression" in grep(hood, "tea(").error
    assert "no lookaround" in grep(hood, "(?=tea)").error
    assert "is not a glob" in grep(hood, "tea", glob="!*.py").error
    assert "no lines match" in grep(hood, "coffee").text


def test_nothing_is_cut_in_silence(hood, workspace):
    write(workspace / "many", "cup\n" * 501)
    write(workspace / "long", "x" * 5000 + "saucer" + "y" * 5000)
    result = grep(hood, "cup")
    assert len(result.value) == 500
    assert "stops at 500 lines" in result.text
    (line,) = grep(hood, "saucer").value
    assert len(line) < 400
    assert "xsaucery" in line
    assert line.count("...") == 2


@pytest.mark.parametrize("encoding", ["gbk", "latin-1", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_file_in_another_encoding_is_named(hood, supervisor, workspace, encoding):
    for name in ("old.txt", "old.log"):
        (workspace / name).write_bytes("Le café est fermé\n".encode(encoding))
    (workspace / "new.txt").write_bytes("会议 é\r\n\n".encode())
    (workspace / "a.bin").write_bytes(bytes(range(256)))
    said = grep(hood, "café").stderr.splitlines()
    assert [each for each in said if "in full" in each] == [
        "old.txt was not searched in full: it is not UTF-8"
    ]
    assert "old.txt" not in grep(hood, "café", glob="*.py").stderr
    said = supervisor("read-only").call("search_docs", {"q": "café"}).stderr
    assert ("old.txt" in said, "a.bin" in said) == (True, False)
