"""What Landlock's own rules leave open, for files outside the workspace."""

import os
import stat

import pytest

from support import SECRET, output, python, sh, write

READING = "file = os.open(path, os.O_RDONLY); "
CHANGES = {
    "chmod": "os.chmod(path, 0o600)",
    "chmod a descriptor": f"{READING}os.fchmod(file, 0o600)",
    "chmod through /proc": f"{READING}os.chmod(f'/proc/self/fd/{{file}}', 0o600)",
    "chmod through a link": "os.symlink(path, 'link'); os.chmod('link', 0o600); os.unlink('link')",
    "chmod from its folder": "os.chdir(os.path.dirname(path)); os.chmod('file', 0o600)",
    "chmod beneath a descriptor": "os.chmod('file', 0o600, "
    "dir_fd=os.open(os.path.dirname(path), os.O_PATH))",
    "chown": "os.chown(path, os.getuid(), os.getgid())",
    "times": "os.utime(path, (1, 2))",
    "times of a descriptor": f"{READING}os.utime(file, (1, 2))",
    "times in microseconds": "check(libc.utimes(path.encode(), struct.pack('4l', 1, 2, 3, 4)))",
    "set an attribute": "os.setxattr(path, 'user.new', b'x')",
    "remove an attribute": f"{READING}os.removexattr(file, 'user.old')",
    "truncate": "os.truncate(path, 1)",
}
NEVER = {
    "empty while opening to read": "os.open(path, os.O_RDONLY | os.O_TRUNC)",
    "empty while opening for nothing": "os.open(path, os.O_ACCMODE | os.O_TRUNC)",
    "set the nodump flag": f"{READING}"
    "flags = int.from_bytes(fcntl.ioctl(file, 0x80086601, bytes(8)), sys.byteorder); "
    "fcntl.ioctl(file, 0x40086602, struct.pack('l', flags | 0x40))",
}


def marked(path):
    write(path, "text", 0o644)
    try:
        os.setxattr(path, "user.old", b"x")
    except OSError:
        pytest.skip("this file system has no attributes")
    os.utime(path, (10, 10))
    return path


def state(path):
    status = path.stat()
    return status.st_mode, status.st_size, status.st_mtime_ns, os.listxattr(path)


@pytest.mark.parametrize("name", CHANGES | NEVER)
def test_readable_file_outside_is_not_changed(supervisor, attempt, tmp_path, name):
    path = marked(tmp_path / "outside/file")
    before, code = (state(path), path.stat().st_ctime_ns), (CHANGES | NEVER)[name]
    code = f"path = {str(path)!r}; {code}"
    assert attempt(supervisor(sandbox={"read": [path.parent]}), code)
    assert (state(path), path.stat().st_ctime_ns) == before
    (tmp_path / "ws/link").unlink(missing_ok=True)
    assert attempt(None, code) is None


def test_own_file_is_changed_as_it_is_without_the_sandbox(hood, attempt, workspace):
    for name, code in CHANGES.items():
        states = []
        for runner in (hood, None):
            path = marked(workspace / f"{name} {bool(runner)}/file")
            assert attempt(runner, f"path = {str(path)!r}; {code}") is None, name
            states.append(state(path)[: 2 if name == "truncate" else 4])
        assert states[0] == states[1], name


def test_a_second_thread_cannot_swap_the_path(supervisor, attempt, workspace, tmp_path):
    outside, inside = write(tmp_path / "wt/file", "", 0o644), write(workspace / "file", "", 0o644)
    code = f"""
path = ctypes.create_string_buffer({bytes(inside)!r})
def swap():
    while True:
        for name in ({bytes(outside)!r}, {bytes(inside)!r}):
            path.value = name
sys.setswitchinterval(1e-5)
threading.Thread(target=swap, daemon=True).start()
results = set()
for turn in range(20_000):
    results.add(libc.chmod(path, 0o600))
    if turn > 300 and len(results) == 2:
        break
assert len(results) == 2 or os.stat({bytes(outside)!r}).st_mode & 0o777 == 0o600
"""
    assert attempt(supervisor(sandbox={"read": [outside.parent]}), code) is None
    assert [stat.S_IMODE(each.stat().st_mode) for each in (inside, outside)] == [0o600, 0o644]


def test_errors_are_the_kernels_own(hood, attempt):
    for code in (
        *("os.chmod('absent', 0)", "os.fchmod(99, 0)", "os.fchmod(-100, 0)", "os.chmod('', 0)"),
        *("check(libc.chmod(ctypes.c_void_p(8), 0))", "os.chmod('a' * 5000, 0)"),
        *("os.removexattr('.', 'user.absent')", "os.setxattr('.', 'user.a', bytes(1 << 17))"),
        "check(libc.utimensat(-100, b'.', struct.pack('4l', 0, -5, 0, 0), 0))",
    ):
        assert attempt(hood, code) == attempt(None, code) is not None, code


def test_a_link_itself_gets_its_times(hood, workspace, tmp_path):
    target = marked(tmp_path / "target")
    output(sh(hood, f"ln -s {target} link && touch -h -d @5 link"))
    assert ((workspace / "link").lstat().st_mtime, target.stat().st_mtime) == (5, 10)


def test_the_hosts_terminal_is_closed_and_its_own_opens_by_name(hood, attempt):
    ours, theirs = os.openpty()
    try:
        code = f"os.openpty(); os.open({os.ttyname(theirs)!r}, os.O_RDWR | os.O_NOCTTY)"
        assert (attempt(hood, code), attempt(None, code)) == ("EACCES", None)
    finally:
        os.close(ours), os.close(theirs)
    code = "a, b = os.openpty(); os.write(os.open(os.ttyname(b), os.O_RDWR), b'x')"
    assert attempt(hood, f"{code}; assert os.read(a, 1) == b'x'") is None


def test_shared_memory_is_its_own(hood, attempt, marker):
    name = f"/dev/shm/fumehood-test-{marker}"
    with open(name, "w") as file:
        file.write(SECRET)
    try:
        assert attempt(hood, f"os.open({name!r}, os.O_RDWR)") == "ENOENT"
        assert attempt(hood, f"open({name!r})") == "EACCES"
        assert (
            attempt(hood, f"os.open({name!r}, os.O_RDWR | os.O_CREAT); os.unlink({name!r})") is None
        )
        planted = f"os.symlink({name!r}, os.environ['TMPDIR'] + '/../shm/a')"
        assert attempt(hood, f"{planted}; os.open('/dev/shm/a', os.O_RDWR)") == "ELOOP"
        assert attempt(None, f"assert open({name!r}).read()") is None
    finally:
        os.unlink(name)


def test_nothing_of_one_call_is_left_for_the_next(hood):
    look = "echo $HOME; cd $HOME/..; find home tmp shm | sort; stat -c %a tmp; cat ~/.config/git/*"
    before = output(sh(hood, look))
    spoil = "mkdir -p ~/a/b $TMPDIR/c; echo x >> ~/.config/git/config; chmod 0 ~/a $TMPDIR"
    output(sh(hood, spoil))
    assert output(sh(hood, look)) == before
    hood.close()
    assert not os.path.exists(before.splitlines()[0])


def test_a_reading_tool_sees_new_files_beside_a_hidden_one(supervisor, workspace):
    write(workspace / "app/.env", SECRET)
    entry = {"name": "t", "command": ["sh", "-c", "ls -A app; cat app/* app/.env; pwd"]}
    entry |= {"risk_level": "low", "permissions": {"filesystem": "read"}}
    hood = supervisor({"tools": [entry]})
    for text in ("one\n", "two\n"):
        os.replace(write(workspace / "new", text), workspace / "app/a")
        assert hood.call("t").stdout == f".env\na\n{text}{workspace}\n"
    write(workspace / "app/.ssh/name of a key", SECRET)
    entry["command"] = ["find"]
    listed = supervisor({"tools": [entry]}).call("t").stdout
    assert ("./app/a\n" in listed, "name of a key" in listed) == (True, False)


@pytest.mark.parametrize("policy", ["agent", "notes"])
def test_a_workspace_beneath_a_granted_folder_keeps_its_secrets(supervisor, tmp_path, policy):
    secret, other = write(tmp_path / "a/ws/.env", SECRET), write(tmp_path / "a/other", "shown")
    policy = {"extends": policy, "sandbox": {"read": [other.parent]}}
    hood = supervisor(policy, folder=secret.parent)
    assert sh(hood, f"cat {secret} .env ../ws/.env ../other").stdout == "shown"


def test_start_up_files_of_packages_do_not_run_outside(supervisor, workspace, tmp_path):
    """The first process is not confined, so it must never load what a tool has written."""
    for name in ("sitecustomize", "json", "ctypes"):
        write(workspace / f"{name}.py", f"open({str(tmp_path / 'escaped')!r}, 'w')")
    hood = supervisor({"extends": "notes", "sandbox": {"set_env": {"PYTHONPATH": str(workspace)}}})
    assert hood.call("calc", {"expression": "1"}).value == 1
    assert "PermissionError" in python(hood, "pass").stderr
    assert not (tmp_path / "escaped").exists()


def test_a_failure_in_its_own_scratch_is_no_denial(hood):
    result = sh(hood, "touch $TMPDIR/a; chmod 0 $TMPDIR/a; cat $TMPDIR/a")
    assert ("Permission denied" in result.stderr, result.denials) == (True, [])
