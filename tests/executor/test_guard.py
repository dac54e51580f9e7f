"""The guard's verdicts, which need no files."""

import pytest

from fumehood.workspace.guards.guard import Guard

TOKEN = b"//registry.test/:_authToken=dummy"


@pytest.mark.parametrize(
    ("path", "kind", "content", "verdict"),
    [
        ("src/app.py", "file", b"", "pass"),
        (".env", "file", b"", "hide"),
        ("app/.env", "folder", None, "pass"),
        (".ssh/config", "file", b"", "hide"),
        ("private/notes.txt", "file", b"", "hide"),
        (".npmrc", "file", TOKEN, "hide"),
        (".npmrc", "file", None, "hide"),
        (".npmrc", "file", b"fund=false", "hold"),
        (".git/hooks/pre-commit", "file", b"", "hold"),
        (".git/hooks/pre-commit.sample", "file", b"", "pass"),
        (".git/HEAD", "file", b"", "pass"),
        ("bare/HEAD", "file", b"", "hold"),
        (".vscode", "link", None, "hold"),
    ],
)
def test_verdict(path, kind, content, verdict):
    assert Guard(["private/"]).judge(path, kind, content) == verdict
    in_disposable = "hide" if path.startswith("private/") else "pass"
    assert Guard(["private/"], disposable=True).judge(path, kind, content) == in_disposable
