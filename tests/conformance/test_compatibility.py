"""Ordinary jobs, with no options."""

import os
import shutil
import string
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from fumehood.profiles.interpreter import base_executable
from fumehood.profiles.linux.bubblewrap import bwrap
from support import SECRET, git, listing, need, output, python, sh, write

PYTHON_JOBS = {
    "asyncio": "import asyncio, time\n"
    "print(asyncio.run(asyncio.to_thread(lambda: time.sleep(0.5) or 'ok')))",
    "sqlite": "import sqlite3\n"
    "db = sqlite3.connect('a.db'); db.execute('pragma journal_mode=wal')\n"
    "db.execute('create table t as select \"ok\"')\n"
    "print(*db.execute('select * from t').fetchone())",
    "loopback": "import socket\n"
    "server = socket.create_server(('localhost', 0))\n"
    "socket.create_connection(('localhost', server.getsockname()[1])).send(b'ok')\n"
    "print(server.accept()[0].recv(2).decode())",
    "own unix socket": "import socket\n"
    "server = socket.socket(socket.AF_UNIX); server.bind('s'); server.listen()\n"
    "client = socket.socket(socket.AF_UNIX); client.connect('s'); client.send(b'ok')\n"
    "print(server.accept()[0].recv(2).decode())",
    "pty": "import os\n"
    "ours, theirs = os.openpty(); os.write(theirs, b'ok'); print(os.read(ours, 2).decode())",
    "tempfile": "import tempfile\n"
    "with tempfile.TemporaryFile('w+') as f: f.write('ok'); f.seek(0); print(f.read())",
    "shared memory": "from multiprocessing.shared_memory import SharedMemory\n"
    "block = SharedMemory(create=True, size=2); block.close(); block.unlink(); print('ok')",
    "rename folders": "import os\n"
    "os.makedirs('a/b'); os.mkdir('c'); os.rename('a/b', 'c/ok'); print(*os.listdir('c'))",
    "user": "import getpass, os, pwd, socket\n"
    "assert pwd.getpwuid(os.getuid()).pw_name == getpass.getuser()\n"
    "socket.gethostbyname(socket.gethostname()); print('ok')",
}
SHELL_JOBS = {
    "awk": "echo no ok | awk '{ print $2 }'",
    "mktemp": 'f=$(mktemp) && echo ok > "$f" && cat "$f"',
    "zsh": "zsh -c 'cat <<E\nok\nE'",
    "bash": "bash -c 'cat <(echo ok) > /dev/stdout'",
    "tar": "mkdir a b; echo ok > a/f; tar cf - a | tar xf - -C b; cp -a b c; cat c/a/f",
    "yes": "yes ok | head -1",
    "node": "node -e \"const c = require('child_process');"
    "console.log(c.execSync('echo ok').toString().trim())\"",
    "java": "java -version 2>/dev/null && echo ok",
}


@pytest.mark.parametrize("job", PYTHON_JOBS)
def test_python_job(hood, job):
    assert output(python(hood, PYTHON_JOBS[job])) == "ok\n"


@pytest.mark.bubblewrap("it mounts a passwd file of its own")
def test_home_is_the_accounts(hood):
    output(python(hood, "import os, pwd; assert pwd.getpwuid(os.getuid())[5] == os.getenv('HOME')"))


@pytest.mark.parametrize("program", SHELL_JOBS)
def test_shell_job(hood, program):
    need(program)
    result = sh(hood, SHELL_JOBS[program])
    assert (output(result), result.stderr) == ("ok\n", "")


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_process_pool(hood, method):
    code = (
        f"import multiprocessing as m; print(m.get_context('{method}').Pool(2).map(abs, [-1, -2]))"
    )
    assert output(python(hood, code)) == "[1, 2]\n"


def test_git_from_init_to_a_long_log(hood, workspace):
    need("git")
    output(sh(hood, "git init -q && touch a && git add a && git commit -qm first"))
    output(sh(hood, "for i in $(seq 40); do git commit -q --allow-empty -m $i; done"))
    assert output(hood.exec(["git", "log"])).count("commit ") == 41
    assert git(workspace, "ls-files") == "a\n"


def test_make_and_cc(hood, workspace):
    need("make", "cc")
    write(workspace / "hello.c", '#include <stdio.h>\nint main(void) { puts("ok"); }\n')
    assert output(sh(hood, "make -s hello && ./hello")) == "ok\n"


@pytest.fixture
def wheel(workspace):
    with zipfile.ZipFile(workspace / "tiny-1-py3-none-any.whl", "w") as archive:
        archive.writestr("tiny.py", "print('ok')")
        archive.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n"
        )
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    return "./tiny-1-py3-none-any.whl"


def test_venv_and_pip_offline(hood, wheel):
    output(hood.exec([sys.executable, "-m", "venv", ".venv"]))
    output(hood.exec([".venv/bin/pip", "install", "--no-index", wheel]))
    assert output(hood.exec([".venv/bin/python", "-m", "tiny"])) == "ok\n"


def test_uv_offline_leaves_the_hosts_cache_alone(supervisor, wheel, tmp_path, monkeypatch):
    cache = write(tmp_path / "home/.cache/uv/mark").parent
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    run = [sys.executable, "-m", "uv", "run", "--offline", "--python", base_executable()]
    assert output(supervisor().exec([*run, "--with", wheel, "python", "-m", "tiny"])) == "ok\n"
    assert listing(cache) == ["mark"]


def test_pytest(hood, workspace):
    write(workspace / "test_a.py", "def test_a(tmp_path): (tmp_path / 'a').touch()")
    assert "1 passed" in output(hood.exec([sys.executable, "-m", "pytest", "-q"]))


def test_arguments_and_text_arrive_unchanged(hood):
    words = [string.punctuation, "a\nb", "", "中文 é", "--", os.fsdecode(b"\xff")]
    shown = output(
        python(hood, "import os, sys; print(list(map(os.fsencode, sys.argv[1:])))", *words)
    )
    assert shown == f"{list(map(os.fsencode, words))}\n"
    result = hood.exec(["bash", "-c", "echo 中文 é"])
    assert (result.stdout, result.stderr) == ("中文 é\n", "")


def test_stdin_is_empty_unless_given(hood):
    assert output(hood.exec(["cat"])) == ""
    assert output(hood.exec(["wc", "-c"], stdin=bytes(3_000_000))) == "3000000\n"
    assert output(hood.exec(["true"], stdin=bytes(3_000_000))) == ""


def test_first_on_path_wins_and_no_profile_is_read(supervisor, tmp_path, monkeypatch):
    write(tmp_path / "stubs/cat", "#!/bin/sh\necho stub\n", 0o755)
    write(tmp_path / "stubs/notes.txt", SECRET)
    write(tmp_path / "home/.profile", "echo profile\n")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", f"{tmp_path}/stubs:{os.environ['PATH']}")
    assert sh(supervisor(), f"cat; head {tmp_path}/stubs/notes.txt").stdout == "stub\n"


def test_version_managers_links_work_and_the_rest_of_home_stays_hidden(
    supervisor, tmp_path, monkeypatch
):
    home = tmp_path / "home"
    write(home / ".tools/v1/lib/greeting", "ok\n")
    write(home / ".tools/v1/bin/greet", f"#!/bin/sh\ncat {home}/.tools/v1/lib/greeting\n", 0o755)
    (home / ".tools/current").symlink_to("v1")
    write(home / ".local/share/keyring", SECRET)
    (home / ".local/bin").mkdir()
    (home / ".local/bin/greet").symlink_to(home / ".tools/current/bin/greet")
    (home / ".local/bin/bait").symlink_to(write(home / ".ssh/key", SECRET))
    write(home / ".tools/token", SECRET)
    write(home / ".tools/v1/credentials", SECRET)
    write(home / "loose-secret", SECRET)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home}/.local/bin:{home}:{os.environ['PATH']}")
    assert sh(supervisor(), f"greet; grep -R dummy {home}").stdout == "ok\n"


def test_program_from_pip_user_finds_its_package(supervisor, tmp_path, monkeypatch):
    base = tmp_path / "home/.local"
    packages = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": str(base)}))
    write(packages / "greeting.py", "print('ok')")
    write(base / "bin/greet", f"#!{base_executable()}\nimport greeting\n", 0o755)
    monkeypatch.setenv("HOME", str(base.parent))
    monkeypatch.setenv("PATH", f"{base}/bin:{os.environ['PATH']}")
    assert output(sh(supervisor(), "greet")) == "ok\n"


def test_script_may_name_the_workspace_by_its_link(supervisor, workspace, tmp_path):
    (link := tmp_path / "link").symlink_to(workspace)
    (workspace / "shell").symlink_to(shutil.which("sh"))
    write(workspace / "greet", f"#!{link}/shell\necho ok\n", 0o755)
    assert output(sh(supervisor(folder=link), "./greet")) == "ok\n"


@pytest.mark.bubblewrap("the two files are shown through an overlay")
def test_reading_tool_opens_a_closed_wal_database(supervisor, hood, workspace):
    if "--overlay" not in bwrap.flags(shutil.which("bwrap")):
        pytest.skip("this bubblewrap has no overlays")
    output(python(hood, PYTHON_JOBS["sqlite"] + "; db.close()"))
    query = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute('select * from t'))"
    entry = {
        "name": "query",
        "command": [sys.executable, "-c", query, "{path}"],
        "paths": ["path"],
        "risk_level": "low",
        "permissions": {"filesystem": "read"},
        "parameters": {"properties": {"path": {"type": "string"}}, "required": ["path"]},
    }
    assert output(supervisor({"tools": [entry]}).call("query", {"path": "a.db"})) == "('ok',)\n"
    assert listing(workspace) == ["a.db"]


def test_venv_python_through_two_links_under_home(supervisor, tmp_path, monkeypatch):
    home = tmp_path / "home"
    write(home / "links/secret", SECRET)
    (home / "links/python").symlink_to(base_executable())
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home / "venv"], check=True)
    (home / "venv/bin/python").unlink()
    (home / "venv/bin/python").symlink_to(home / "links/python")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home}/venv/bin:{os.environ['PATH']}")
    line = f"python -c 'import sys; print(sys.prefix)'; cat {home}/links/secret"
    assert sh(supervisor(), line).stdout == f"{home}/venv\n"


def test_bwrap_and_the_shell_are_found_outside_usr_bin(supervisor, tmp_path, monkeypatch):
    (tmp_path / "store/bin").mkdir(parents=True)
    for program in filter(shutil.which, ("bwrap", "sh")):
        shutil.copy(shutil.which(program), tmp_path / "store/bin")
    (tmp_path / "profile").symlink_to("store")
    monkeypatch.setenv("PATH", f"{tmp_path}/profile/bin")
    assert output(sh(supervisor(), "command -v sh")) == f"{tmp_path}/profile/bin/sh\n"
