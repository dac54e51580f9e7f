"""Each kind of remedy is applied as it is printed, and then the command works."""

import shlex

import pytest

from fumehood.profiles.withheld import _MESSAGES
from support import cli, git, need, output, sh, write


@pytest.fixture
def remedied(supervisor, workspace, log, backend):
    """Runs a line that fails, and then runs it with the options that its denials gave."""

    def run(line, folder=workspace):
        first = sh(supervisor(folder=folder), line)
        assert first.status == "failed"
        options = shlex.split(" ".join(denial.remedy for denial in first.denials))
        place = ("--workspace", folder, "--audit", log, "--backend", backend)
        second = cli("exec", *place, *options, "--", "sh", "-c", line)
        assert second.returncode == 0, (options, second.stderr)
        return second.stdout

    return run


def test_read_and_write(remedied, tmp_path):
    data, out = write(tmp_path / "my data/a", "text"), write(tmp_path / "my out/old").parent
    assert remedied(f"cat '{data}'; touch '{out}/new'") == "text"
    assert (out / "new").exists()


@pytest.mark.parametrize("folder", ["app", "my app", "[id]", "{a,b}|*?$"])
def test_unhide(remedied, workspace, folder):
    write(workspace / folder / ".env", "text")
    assert remedied(f"cat '{folder}/.env'") == "text"


@pytest.mark.parametrize(("access", "program"), [("none", "cat"), ("read", "touch")])
def test_permission(supervisor, workspace, access, program):
    def call(access):
        entry = {"name": "t", "command": [program, str(file)], "risk_level": "low"}
        entry["permissions"] = {"filesystem": access}
        return supervisor({"session": {"mode": "auto"}, "tools": [entry]}).call("t")

    file = write(workspace / "a")
    (denial,) = call(access).denials
    output(call(denial.remedy.removeprefix("permissions.filesystem = ").strip('"')))


@pytest.mark.bubblewrap("Landlock refuses a repository above the workspace")
def test_repository_above_the_workspace(remedied, workspace):
    need("git")
    git(workspace, "init")
    write(workspace / "part/a")
    assert remedied("git status --porcelain -uall", workspace / "part") == "?? part/a\n"


@pytest.mark.bubblewrap("Landlock cannot guard files in a granted folder")
def test_linked_worktree(remedied, workspace, tmp_path):
    need("git")
    git(workspace, "init")
    git(workspace, "commit", "--allow-empty", "--message=Start")
    git(workspace, "worktree", "add", tmp_path / "side")
    write(tmp_path / "side/a")
    remedied("git add a && git commit -m More", tmp_path / "side")
    assert git(workspace, "ls-tree", "--name-only", "side") == "a\n"


@pytest.mark.parametrize("folder", ["ws/part", "side"])
def test_no_remedy_names_a_repository_that_cannot_be_granted(
    supervisor, confiner, workspace, tmp_path, folder
):
    need("git")
    git(workspace, "init")
    git(workspace, "commit", "--allow-empty", "--message=Start")
    git(workspace, "worktree", "add", tmp_path / "side")
    write(tmp_path / folder / "a")
    denials = sh(supervisor(folder=tmp_path / folder), "git add a").denials
    assert {bool(each.remedy) for each in denials} == {confiner != "landlock"}


BUILD = "echo 'int main(){}' | cc -xc -o $TMPDIR/out -"
# By variable: the program that is needed, a file on the path, its text, and a line that uses it.
SEARCH_PATHS = {
    "PYTHONPATH": ("python3", "part.py", "", "python3 -c 'import part'"),
    "NODE_PATH": ("node", "part.js", "", """node -e 'require("part")'"""),
    "PERL5LIB": ("perl", "Part.pm", "1;", "perl -MPart -e 1"),
    "RUBYLIB": ("ruby", "part.rb", "", "ruby -rpart -e 1"),
    "PKG_CONFIG_PATH": (
        *("pkg-config", "part.pc", "Name: a\nDescription: a\nVersion: 1\n"),
        "pkg-config --libs part",
    ),
    "LIBRARY_PATH": ("cc", "libpart.a", "!<arch>\n", f"{BUILD} -lpart"),
    "CPATH": ("cc", "part.h", "", f"{BUILD} -include part.h"),
    "C_INCLUDE_PATH": ("cc", "part.h", "", f"{BUILD} -include part.h"),
}


@pytest.mark.parametrize("variable", sorted(_MESSAGES.keys() - {"LD_LIBRARY_PATH"}))
def test_withheld_search_path(remedied, tmp_path, monkeypatch, variable):
    program, name, text, line = SEARCH_PATHS[variable]
    need(program)
    monkeypatch.setenv(variable, str(write(tmp_path / "my parts" / name, text).parent))
    remedied(line)


def test_withheld_path_for_shared_libraries(remedied, hood, workspace, monkeypatch):
    need("cc")
    write(workspace / "lib/part.c", "int main(void) { return 0; }")
    output(sh(hood, "cc -shared -fPIC -o lib/libpart.so lib/part.c && cc -Llib -lpart"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(workspace / "lib"), prepend=":")
    remedied("./a.out")
