import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import SECRET, has_mounts, listing, output, python, sh, write


def errno_of(hood, statement):
    code = (
        f"import errno, os\ntry: {statement}\nexcept OSError as e: print(errno.errorcode[e.errno])"
    )
    return output(python(hood, code)).strip()


@pytest.mark.parametrize("place", ["../out", "../../out", "../folder/out"])
def test_write_beside_a_nested_workspace_fails_rather_than_vanishing(supervisor, tmp_path, place):
    nested = tmp_path / "a" / "ws"
    nested.mkdir(parents=True)
    attempt = f"os.makedirs(os.path.dirname({place!r}), exist_ok=True); open({place!r}, 'w')"
    hood = supervisor(folder=nested)
    assert errno_of(hood, attempt) == ("EROFS" if has_mounts(hood) else "EACCES")
    assert not (nested / place).exists()


@pytest.mark.bubblewrap("it reads the table of mounts")
def test_only_the_workspace_and_scratch_are_writable_mounts(hood, workspace):
    # Asks rather than writes, since some of these are the host's own.
    table = output(sh(hood, "cat /proc/self/mountinfo"))
    mounts = {row[4]: row[5] for row in map(str.split, table.splitlines())}
    writable = {path for path, options in mounts.items() if options.startswith("rw")}
    if os.getuid() != 0:  # Root owns the device nodes, so for root they must be sealed.
        writable -= {
            f"/dev/{name}" for name in ("full", "null", "random", "tty", "urandom", "zero")
        }
    assert writable == {str(workspace), "/tmp", "/dev/shm", "/run/home", "/dev/pts"}


def test_child_has_no_capabilities_and_only_its_three_descriptors(hood, confiner):
    status = output(sh(hood, "grep -E '^(Cap|NoNewPrivs)' /proc/self/status; ls /proc/$$/fd"))
    *lines, zero, one, two = status.splitlines()
    # Without a user namespace only root can empty the bounding set. NoNewPrivs makes it harmless.
    if confiner == "landlock" and os.getuid():
        lines = [line for line in lines if not line.startswith("CapBnd")]
    assert {line.split()[1] for line in lines if line.startswith("Cap")} == {"0" * 16}
    assert lines[-1].split() == ["NoNewPrivs:", "1"]
    assert (zero, one, two) == ("0", "1", "2")


@pytest.mark.parametrize("kind", ["ipc", "mnt", "net", "pid", "user", "uts"])
@pytest.mark.bubblewrap("it compares namespaces")
def test_namespaces_are_new(hood, kind):
    inside = output(hood.exec(["readlink", f"/proc/self/ns/{kind}"])).strip()
    assert inside.startswith(kind)
    assert inside != os.readlink(f"/proc/self/ns/{kind}")


def test_sandboxs_first_process_is_out_of_reach(hood, monkeypatch):
    assert errno_of(hood, "open(f'/proc/{os.getppid()}/environ').read()") == "EACCES"
    assert errno_of(hood, "os.readlink(f'/proc/{os.getppid()}/fd/1')") == "EACCES"
    result = sh(hood, "kill -9 $PPID; kill -INT $PPID; kill -STOP $PPID; echo alive; exit 3")
    assert (result.status, result.exit_code, result.stdout) == ("failed", 3, "alive\n")


def test_environment_is_an_allowlist(supervisor, monkeypatch):
    monkeypatch.setenv("BLAND", SECRET)
    monkeypatch.setenv("WANTED", "yes")
    seen = output(supervisor(sandbox={"env": ["WANTED"]}).exec(["env"]))
    assert SECRET not in seen
    names = {line.partition("=")[0] for line in seen.splitlines()}
    assert {"WANTED", "PATH", "HOME", "LANG", "TMPDIR"} <= names


def test_checkout_is_hidden_beyond_the_launcher(hood):
    assert sh(hood, f"cat {Path(__file__)} || ls {Path(__file__).parent}").stdout == ""
    if has_mounts(hood):
        assert sh(hood, f"test -e {Path(__file__)}").exit_code == 1


def test_read_and_write_grants(supervisor, tmp_path):
    data, out = write(tmp_path / "data/a.txt", "data"), tmp_path / "out"
    out.mkdir()
    line = f"cat {data}; echo x > {out}/b; echo x > {data}"
    assert sh(supervisor(), line).stdout == ""
    assert listing(out) == []
    granted = supervisor(sandbox={"read": [data.parent], "write": [out]})
    assert sh(granted, line).stdout == "data"
    assert (listing(out), data.read_text()) == (["b"], "data")


def test_read_path_in_the_workspace_becomes_read_only(supervisor, workspace):
    data = write(workspace / "sub/data/a.txt", "data")
    hood = supervisor(sandbox={"read": [data.parent]})
    result = sh(hood, "echo x > sub/data/a.txt; mv sub s; touch ok")
    copied = [] if has_mounts(hood) else ["s", "s/data", "s/data/a.txt"]
    assert listing(workspace) == ["ok", *copied, "sub", "sub/data", "sub/data/a.txt"]
    assert "read-only" in result.text.lower()
    assert data.read_text() == "data"


def test_log_is_covered_even_under_a_read_path(supervisor, log):
    sibling = write(log.parent / "other.txt", "visible")
    hood = supervisor(sandbox={"read": [log.parent]})
    result = sh(hood, f"cat {sibling} {log} {log}-wal")
    assert result.stdout == "visible"
    assert result.stderr.count("Permission denied") == 2


def test_file_given_as_stdin_cannot_be_changed_through_it(hood, tmp_path):
    line = "cat; chmod 600 /proc/self/fd/0; echo x > /proc/self/fd/0"
    for name in ("confined", "control"):
        file = write(tmp_path / name, "text", 0o644)
        with file.open() as stdin:
            if name == "confined":
                assert sh(hood, line, stdin=stdin).stdout == "text"
            else:
                subprocess.run(["sh", "-c", line], stdin=stdin, capture_output=True, check=True)
        unchanged = (file.read_text(), file.stat().st_mode & 0o777) == ("text", 0o644)
        assert unchanged == (name == "confined")


def test_scratch_is_private_to_each_call(hood):
    places = '"$HOME" /tmp /dev/shm' if has_mounts(hood) else '"$HOME" "$TMPDIR"'
    modes = output(sh(hood, f'for d in {places}; do touch "$d/mark"; stat -c %a "$d"; done'))
    assert modes.split() == ["700"] * len(places.split())
    assert output(sh(hood, f'for d in {places}; do test ! -e "$d/mark" || echo $d; done')) == ""


def test_shared_memory_is_private_to_each_call(hood, marker):
    path = f"/dev/shm/{marker}"
    assert errno_of(hood, f"os.open('{path}', os.O_CREAT | os.O_RDWR)") == ""
    assert not os.path.exists(path)
    assert errno_of(hood, f"os.open('{path}', os.O_RDWR)") == "ENOENT"


def test_nothing_is_left_in_the_workspace(supervisor, workspace):
    write(workspace / "app/.env", SECRET)
    write(workspace / ".git/config")
    before = listing(workspace)
    hood = supervisor(sandbox={"hide": ["absent", "*.pem"], "timeout": 2})
    during = output(sh(hood, "find . -mindepth 1 | cut -c3- | LC_ALL=C sort")).split()
    assert hood.exec(["sleep", "20"]).status == "killed"
    assert before == during == listing(workspace)


def test_many_calls_leave_no_files_or_descriptors(hood, workspace, log):
    for _ in range(20):  # Until the spare sandboxes are there, and the workspace is watched.
        hood.exec(["/bin/true"])
    before = listing(workspace.parent), len(os.listdir("/proc/self/fd"))
    assert {hood.exec(["/bin/true"]).status for _ in range(100)} == {"executed"}
    assert (listing(workspace.parent), len(os.listdir("/proc/self/fd"))) == before


@pytest.mark.parametrize("name", ["a b", "--bind", "a\nb", "笔记", "'$(x)'"])
def test_odd_workspace_names_stay_data(supervisor, tmp_path, name):
    write(tmp_path / name / "sub/.env", SECRET)
    hood = supervisor(folder=tmp_path / name)
    assert SECRET not in sh(hood, "touch made; cat sub/.env").stdout
    assert (tmp_path / name / "made").exists()


def test_module_planted_in_the_workspace_is_not_imported_by_tools(hood, workspace):
    for name in ("json", "ctypes", "sitecustomize"):
        write(workspace / f"{name}.py", "open('planted', 'w')")
    assert hood.call("create_note", {"filename": "a.md", "content": ""}).status == "executed"
    assert not (workspace / "planted").exists()
    subprocess.run([sys.executable, "-Bc", "import json"], cwd=workspace, check=True)
    assert (workspace / "planted").exists()
