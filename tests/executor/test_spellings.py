"""One file with several spellings. Most of these need a file system that folds case."""

import os
import sys
import tempfile
import unicodedata
from pathlib import Path

import pytest

from fumehood.executor import ConfigurationError, Policy
from fumehood.profiles.programs import UntrustedLinkError, resolve
from fumehood.workspace.guards.git import is_trusted_by_git
from fumehood.workspace.paths import nodes
from support import WINDOWS, codes, git, listing, output, sh, warned, write

DECOMPOSED = unicodedata.normalize("NFD", "café.txt")
FILES = {"mode": "auto", "tools": ["read_file", "write_file"], "overwrite": "allow"}
RENAMES = {
    "mv a.txt A.TXT": ["A.TXT", "café.txt", "docs", "docs/b"],
    "mv docs Docs": ["Docs", "Docs/b", "a.txt", "café.txt"],
    "mv docs Docs && mv Docs/b Docs/B": ["Docs", "Docs/B", "a.txt", "café.txt"],
    f"mv café.txt {DECOMPOSED}": ["a.txt", DECOMPOSED, "docs", "docs/b"],
}
staging = pytest.mark.skipif(WINDOWS, reason="directory-only mode stages nothing")


@pytest.fixture
def folds(request, workspace):
    if not workspace.with_name("WS").exists():
        is_promised = request.config.getoption("--setup") == "casefold"
        (pytest.fail if is_promised else pytest.skip)("this file system tells case apart")


def read(hood, path):
    return hood.call("read_file", {"path": str(path)})


def put(hood, path):
    return hood.call("write_file", {"path": str(path), "content": "changed"})


def contents(workspace):
    return sorted(path.read_text() for path in workspace.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("on_disk", "pattern"), [(DECOMPOSED, "café.txt"), ("café.txt", DECOMPOSED)]
)
def test_an_accent_is_hidden_however_it_is_stored(supervisor, workspace, on_disk, pattern):
    write(workspace / on_disk, "dummy")
    assert read(supervisor({"session": FILES}), on_disk).value == "dummy"
    hood = supervisor({"session": FILES, "sandbox": {"hide": [pattern]}})
    assert read(hood, on_disk).status == "rejected"


def test_a_long_s_is_an_s():
    assert is_trusted_by_git(".G\u200cit/hook\u017f/pre-commit")


@pytest.mark.skipif(WINDOWS, reason="it makes a link")
def test_a_workspace_behind_a_link_keeps_its_policy(supervisor, workspace, tmp_path):
    (link := tmp_path / "link").symlink_to(workspace)
    text = '[session]\nmode = "auto"\ntools = ["write_file"]\noverwrite = "allow"'
    write(workspace / "p.toml", text)
    hood = supervisor(Policy.load(link / "p.toml"), folder=link, backend="directory")
    assert [put(hood, name).status for name in ("p.toml", "q.toml")] == ["rejected", "executed"]
    assert (workspace / "p.toml").read_text() == text


def test_hiding_takes_any_spelling(folds, supervisor, workspace, tmp_path):
    for name in ("Private/a.txt", "ÉTÉ.txt", "secrets.json", "far.txt", "open.txt"):
        write(workspace / name, "dummy")
    patterns = ["private/", "été.*", (tmp_path / "WS/FAR.txt").as_posix()]
    hood = supervisor({"session": FILES, "sandbox": {"hide": patterns}})
    names = ["PRIVATE/A.TXT", "Private/a.txt", "Été.TXT", "SECRETS.JSON", "far.txt"]
    assert {read(hood, name).status for name in names} == {"rejected"}
    assert read(hood, tmp_path / "WS/OPEN.TXT").value == "dummy"
    if not WINDOWS:
        assert sh(hood, f"cat {' '.join(names)} \u017fecrets.json OPEN.txt").stdout == "dummy"


def test_protection_takes_any_spelling(folds, supervisor, workspace, tmp_path):
    text = '[session]\nmode = "auto"\ntools = ["write_file"]\noverwrite = "allow"'
    write(workspace / "Policy.toml", text)
    hood = supervisor(Policy.load(tmp_path / "WS/policy.TOML"), folder=tmp_path / "wS")
    assert codes(put(hood, "POLICY.toml")) == codes(put(hood, ".GIT/HOOKS/a")) != []
    assert put(hood, "other.toml").status == "executed"
    if not WINDOWS:
        sh(hood, "echo changed > POLICY.TOML; rm -f policy.toml")
    assert (workspace / "Policy.toml").read_text() == text


def test_the_log_cannot_be_inside_under_another_spelling(folds, supervisor, tmp_path):
    with pytest.raises(ConfigurationError, match="where tools can write"):
        supervisor(audit=tmp_path / "WS/log.db")


@staging
def test_a_planted_link_is_not_followed_under_another_spelling(folds, workspace, tmp_path):
    (workspace / "bin").symlink_to(tmp_path)
    with pytest.raises(UntrustedLinkError):
        resolve(str(tmp_path / "WS/bin"), [str(workspace)])


@staging
def test_a_repository_in_capitals_is_guarded(folds, hood, workspace):
    git(workspace, "init")
    (workspace / ".git/config").rename(workspace / ".git/CONFIG")
    (workspace / ".git").rename(workspace / ".GIT")
    before = (workspace / ".git/config").read_text()
    sh(hood, "echo changed >> .git/config")
    assert (workspace / ".git/config").read_text() == before
    made = sh(hood, "mkdir -p a/.Git/HOOKS && touch a/.Git/HOOKS/pre-commit")
    assert "trusted_path_created" in warned(made)


@pytest.fixture(params=["the stage folds too", "the stage does not"])
def undoing(request, folds, supervisor, workspace, log):
    for name in ("a.txt", "café.txt", "docs/b"):
        write(workspace / name, name.encode().hex())
    with tempfile.TemporaryDirectory() as elsewhere:
        audit = log if request.param == "the stage folds too" else Path(elsewhere, "log.db")
        with supervisor(keep_undo=True, audit=audit) as hood:
            yield hood


@staging
@pytest.mark.parametrize("rename", RENAMES)
def test_a_change_of_spelling_loses_nothing(undoing, workspace, rename):
    names, before = listing(workspace), contents(workspace)
    # By way of another name, since some file systems ignore a rename of a file onto itself.
    steps = (step.split() for step in rename.split(" && "))
    output(sh(undoing, " && ".join(f"mv {old} via && mv via {new}" for _, old, new in steps)))
    assert (listing(workspace), contents(workspace)) == (RENAMES[rename], before)
    assert undoing.undo().status == "executed"
    assert (listing(workspace), contents(workspace)) == (names, before)


@staging
def test_a_failed_change_of_spelling_is_taken_back(undoing, workspace, monkeypatch):
    names, before, really = listing(workspace), contents(workspace), nodes.put

    def put_all_but_the_last(root, path, *rest):
        if path == "z":
            raise OSError("no room")
        really(root, path, *rest)

    monkeypatch.setattr(nodes, "put", put_all_but_the_last)
    assert sh(undoing, "mv a.txt via && mv via A.TXT && touch z").status == "failed"
    assert (listing(workspace), contents(workspace)) == (names, before)


@staging
def test_undo_spares_a_newer_file_of_another_spelling(undoing, workspace):
    output(sh(undoing, "rm a.txt docs/b"))
    write(workspace / "A.txt", "mine")
    assert codes(undoing.undo()) == ["undo_conflict"]
    assert (workspace / "A.txt").read_text() == "mine"


@pytest.mark.skipif(sys.platform != "linux", reason="the stage always folds there")
def test_two_spellings_never_overwrite_each_other(folds, supervisor, workspace):
    write(workspace / "a.txt", "mine")
    with tempfile.TemporaryDirectory() as elsewhere:
        hood = supervisor(keep_undo=True, audit=os.path.join(elsewhere, "log.db"))
        assert "are one name" in sh(hood, "echo other > A.TXT").error
        assert sh(hood, "echo one > b; echo two > B").status == "failed"
    assert contents(workspace) == ["mine"]
