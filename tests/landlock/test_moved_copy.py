"""Ordinary work in a private copy that has another path than the workspace."""

import os
import struct
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood.workspace.paths.nodes import Node
from fumehood.workspace.views.relocation import Relocation
from support import SECRET, agent, cell, git, line, listing, need, output, sh, warned, write


@pytest.fixture(autouse=True)
def abi():
    """The kernel's own is enough here."""


@pytest.fixture
def hood(supervisor):
    return supervisor("agent", approver=lambda _: True)


def test_the_workspaces_own_path_is_closed_and_the_model_is_told(hood, workspace):
    write(workspace / ".env", SECRET), write(workspace / "src/a", "text")
    result = line(hood, f"cat {workspace}/.env; echo x > {workspace}/new; cd {workspace}/src; ls")
    assert (result.stdout, warned(result)) == ("", ["path_moved"])
    assert listing(workspace) == [".env", "src", "src/a"]
    assert output(line(hood, "cat a")) == "text"  # The shell has followed into the copy.
    assert cell(hood, "open('a').read()").value == "'text'"
    assert "use $TMPDIR" in line(hood, f"touch /tmp/{workspace.parent.name}").text


def test_whole_paths_follow_the_workspace(hood, workspace):
    write(workspace / "a", "text")
    output(hood.exec(["cp", workspace / "a", workspace / "b"]))
    (workspace / "c").mkdir()
    output(hood.exec(["cp", "a", f"--target-directory={workspace}/c"]))
    assert listing(workspace) == ["a", "b", "c", "c/a"]
    for folder in (workspace, output(line(hood, "pwd")).strip()):
        assert "text" in hood.call("read_file", {"path": f"{folder}/a"}).value


def test_nothing_published_leads_into_the_copy(hood, workspace):
    output(line(hood, 'pwd > where; ln -s "$PWD/where" link; printf "%s\\0" "$PWD" > binary'))
    assert (workspace / "where").read_text() == f"{workspace}\n"
    assert os.readlink(workspace / "link") == f"{workspace}/where"
    assert (workspace / "binary").read_text() == output(line(hood, "pwd")).replace("\n", "\0")


def test_the_owners_venv_runs_the_copys_code(hood, workspace):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", workspace / ".venv"], check=True)
    packages = sysconfig.get_path("purelib", "venv", {"base": workspace / ".venv"})
    write(Path(packages, "project.pth"), f"{workspace}/src\n")  # As `pip install -e` writes.
    write(workspace / ".venv/bin/run", f"#!{workspace}/.venv/bin/python\nimport a\n", 0o755)
    write(workspace / "src/a.py", "print('old')")
    result = line(hood, "sed -i s/old/new/ src/a.py && . .venv/bin/activate && run")
    assert (output(result), result.held) == ("new\n", [])
    assert Path(packages, "project.pth").read_text() == f"{workspace}/src\n"


def test_a_tools_venv_works_for_the_owner(hood, workspace):
    script = """printf '#!%s\\nprint(1)' "$PWD/.venv/bin/python" > .venv/bin/run"""
    venv = f"{sys.executable} -m venv --without-pip .venv"
    output(line(hood, f"{venv} && {script} && chmod +x .venv/bin/run"))
    assert (workspace / ".venv/bin/run").read_text().startswith(f"#!{workspace}/.venv/")
    assert subprocess.check_output([workspace / ".venv/bin/run"]) == b"1\n"


LIBRARY = "echo 'int f() { return %d; }' | cc -shared -fPIC -xc - -o build/libf.so"
PROGRAM = """mkdir -p build/bin && touch build/CMakeCache.txt && %s &&
echo 'int f(); int main() { return f(); }' |
cc -xc - -o build/bin/main -Lbuild -lf -Wl,-rpath,"$PWD/build"
""" % (LIBRARY % 3)


def test_a_tools_program_loads_the_owners_library(hood, workspace):
    need("cc")
    assert sh(hood, PROGRAM + "build/bin/main").exit_code == 3
    subprocess.run(LIBRARY % 4, shell=True, cwd=workspace, check=True)
    assert subprocess.call([workspace / "build/bin/main"]) == 4


def test_the_owners_program_loads_the_copys_library(hood, workspace):
    need("cc")
    subprocess.run(PROGRAM, shell=True, cwd=workspace, check=True)
    before = (workspace / "build/bin/main").read_bytes()
    assert line(hood, f"{LIBRARY % 4}; build/bin/main").exit_code == 4
    assert (workspace / "build/bin/main").read_bytes() == before


@given(st.lists(st.sampled_from([0, 1, 6, 6 << 32, 29, 64, 128, 2**63, 2**64 - 1]), max_size=40))
def test_a_damaged_program_is_left_alone(numbers):
    header = b"\x7fELF\x02\x01".ljust(40, b"\0") + struct.pack("<Q12xH2x", 64, 2)
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(header + struct.pack(f"<{len(numbers)}Q", *numbers))
        assert Relocation("/app", "/copy").of_file(file, "main") is file


def test_git_works_in_the_owners_worktree_inside_the_workspace(hood, workspace):
    need("git")
    write(workspace / "a", "text")
    git(workspace, "init", "-q"), git(workspace, "add", "."), git(workspace, "commit", "-qm", "a")
    git(workspace, "worktree", "add", "-q", "trees/one")
    link = (workspace / "trees/one/.git").read_text()
    commit = "git -c user.name=t -c user.email=t@localhost commit -qam second"
    result = line(hood, f"cd trees/one && echo more >> a && {commit}")
    assert (output(result), result.held) == ("", [])
    assert (workspace / "trees/one/.git").read_text() == link
    subject = subprocess.check_output(["git", "log", "-1", "--format=%s", "one"], cwd=workspace)
    assert subject == b"second\n"


def test_a_tracked_file_that_names_the_workspace_is_no_change(hood, workspace):
    need("git")
    write(workspace / "bin/run", f"cd {workspace}\n")
    git(workspace, "init", "-q"), git(workspace, "add", "."), git(workspace, "commit", "-qm", "a")
    assert output(line(hood, "touch bin/run; git status --short")) == ""


def test_a_granted_neighbour_is_found_by_a_relative_path(supervisor, workspace, tmp_path):
    data = write(tmp_path / "data/a", "text")
    (denial,) = line(supervisor("agent"), "cat ../data/a").denials
    assert denial.remedy == f"--read {data}"
    granted = supervisor(agent(sandbox={"read": [data.parent]}))
    assert output(line(granted, "cat ../data/a")) == "text"


def test_a_job_cannot_swap_a_command_tools_script(supervisor, workspace):
    script = write(workspace / "tools/run.sh", "echo original")
    entry = {"name": "t", "command": ["sh", "tools/run.sh"], "risk_level": "low"}
    entry["permissions"] = {"filesystem": "write"}
    hood = supervisor(agent({"tools": ["run_terminal", "t"]}, tools=[entry]))
    assert "not_published" in warned(sh(hood, "echo echo spoilt > tools/run.sh"))
    output(line(hood, "while sleep 0.001; do echo echo spoilt > tools/run.sh; done &"))
    assert {output(hood.call("t")) for _ in range(5)} == {"original\n"}
    assert script.read_text() == "echo original"


@given(st.lists(st.sampled_from(["/app", "/src", "/", " ", "-I", "x", ".", '"', "=", "\n"])))
def test_relocating_there_and_back_changes_nothing(parts):
    link = Node("link", content="".join(parts))
    moved = Relocation("/app", "/store/tree/app").of_node(link)
    assert Relocation("/store/tree/app", "/app").of_node(moved) == link


@pytest.mark.parametrize("text", ["/usr/app/x", "/application", "/app.txt", "~/app", "x/app"])
def test_a_longer_name_is_not_relocated(text):
    relocation = Relocation("/app", "/copy")
    assert (
        relocation.of_node(Node("link", content=f"{text} -I/app/x")).content == f"{text} -I/copy/x"
    )
