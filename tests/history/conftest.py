import pytest

from support import git, need, write


@pytest.fixture
def hood(supervisor):
    return supervisor("agent")


@pytest.fixture
def repository(workspace):
    need("git")
    write(workspace / "a.txt", "one\n")
    write(workspace / ".gitignore", "build/\n")
    git(workspace, "init", "-qb", "main")
    git(workspace, "add", ".")
    git(workspace, "commit", "-qm", "first")
    return workspace
