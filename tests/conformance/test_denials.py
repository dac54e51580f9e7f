import socket
import sys

import pytest

from support import SECRET, git, has_mounts, need, output, python, sh, was_kept_out, write


def denials(result):
    return [(each.operation, each.target, each.source, each.remedy) for each in result.denials]


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", 'echo x > "$0"'],
        ["bash", "-c", 'echo x > "$0"'],
        ["zsh", "-c", 'echo x > "$0"'],
        ["touch"],
        ["mkdir"],
        ["tee"],
        [sys.executable, "-c", "import sys; open(sys.argv[1], 'w')"],
        ["node", "-e", "require('fs').writeFileSync(process.argv[1], '')"],
    ],
    ids=lambda command: command[0].rpartition("/")[2],
)
def test_write_outside_is_inferred(hood, tmp_path, command):
    need(command[0])
    target = tmp_path / "an output"
    assert denials(hood.exec([*command, target])) == [
        ("write", str(target), "inferred", f"--write {tmp_path}")
    ]


def test_remedy_really_grants(supervisor, tmp_path):
    data, out = write(tmp_path / "data/a", "text"), write(tmp_path / "out/old").parent
    line = f"cat {data}; echo x > {out}/new"
    remedies = [denial.remedy.split() for denial in sh(supervisor(), line).denials]
    assert remedies == [["--read", str(data)], ["--write", str(out)]]
    granted = supervisor(sandbox={flag[2:]: [path] for flag, path in remedies})
    assert output(sh(granted, line)) == "text"
    assert (out / "new").exists()


def test_hidden_and_protected_files(hood, workspace):
    write(workspace / "app/.env", SECRET)
    write(workspace / ".git/config")
    result = sh(hood, "cat app/.env; echo '# new' > .git/config; mv app b")
    read = ("read", f"{workspace}/app/.env", "inferred", "--hide '!/app/.env'")
    writes = [("write", f"{workspace}/{name}", "inferred", None) for name in (".git/config", "app")]
    assert denials(result) == ([read, *writes] if has_mounts(hood) else [read])
    assert was_kept_out(result, ".git/config")
    assert (workspace / ".git/config").read_text() == ""


def test_hosts_listener_is_inferred(hood, port):
    result = python(hood, f"import socket; socket.create_connection(('127.0.0.1', {port}))")
    assert denials(result) == [
        ("connect", f"127.0.0.1:{port}", "inferred", f"--network localhost:{port}")
    ]


@pytest.mark.parametrize("explain", [False, True])
@pytest.mark.parametrize(
    "line",
    [
        "exit 1",
        "no-such-program",
        "cat missing.txt",
        "cat ../missing.txt",
        "echo > no/such/folder",
        "touch mine; chmod 0 mine; cat mine",
        "mkdir -p $PWD/a/b $TMPDIR/c; ls -l; id; rm -r a",
        f"{sys.executable} -c 'import json, ssl, tempfile; tempfile.mkdtemp(); 1 / 0'",
        "git init -q && touch a && git add a && git commit -qm a",
    ],
)
def test_ordinary_work_and_failure_get_no_denial(supervisor, line, explain):
    assert denials(sh(supervisor(explain=explain), line)) == []


def test_own_server_is_not_a_denial_even_on_the_hosts_port(supervisor, confiner, port):
    own = port if confiner == "bubblewrap" else 0  # Elsewhere the port numbers are the host's.
    code = (
        f"import socket; s = socket.create_server(('127.0.0.1', {own}))\n"
        "socket.create_connection(s.getsockname())"
    )
    result = python(supervisor(explain=True), code)
    assert (result.status, result.denials) == ("executed", [])


def test_three_kinds_of_failure_differ(hood, workspace):
    write(workspace / "plain.txt")
    results = [hood.exec(argv) for argv in (["false"], ["no-such-program"], ["./plain.txt"])]
    assert [result.exit_code for result in results] == [1, 127, 126]
    assert [bool(result.error) for result in results] == [False, True, True]
    assert not any(result.denials for result in results)


def test_swallowed_refusals_appear_only_when_observed(supervisor, workspace, tmp_path, port):
    need("git")
    git(workspace, "init", "-q")
    secret = write(tmp_path / "private/key", SECRET)
    write(workspace / ".env", SECRET)
    code = f"""
import contextlib, os, socket
for attempt in (
    lambda: open('../out', 'w'),
    lambda: open('{secret}'),
    lambda: open('.env'),
    lambda: os.mkdir('../folder'),
    lambda: os.mkdir('../__pycache__'),  # Python tries this beside every module: no denial.
    lambda: os.rmdir('.git/hooks'),
    lambda: socket.create_connection(('127.0.0.1', {port})),
):
    with contextlib.suppress(OSError):
        attempt()
"""
    assert python(supervisor(), code).denials == []
    hood = supervisor(explain=True)
    hooks = [("write", f"{workspace}/.git/hooks", "observed", None)] if has_mounts(hood) else []
    assert denials(python(hood, code)) == [
        ("write", f"{tmp_path}/out", "observed", f"--write {tmp_path}"),
        ("read", str(secret), "observed", f"--read {secret}"),
        ("read", f"{workspace}/.env", "observed", "--hide '!/.env'"),
        ("write", f"{tmp_path}/folder", "observed", f"--write {tmp_path}"),
        *hooks,
        ("connect", f"127.0.0.1:{port}", "observed", f"--network localhost:{port}"),
    ]


def test_observed_denial_is_not_repeated_as_inferred(supervisor):
    assert [d.source for d in sh(supervisor(explain=True), "touch ../out").denials] == ["observed"]


def test_git_in_a_subfolder_is_told_why_it_cannot_write_its_config(hood, workspace):
    need("git")
    git(workspace, "init", "-q", "sub")
    result = sh(hood, "cd sub; git config a.b c")
    refused = [("write", f"{workspace}/sub/.git/config", "observed", None)]
    assert denials(result) == (refused if has_mounts(hood) else [])
    assert was_kept_out(result, "sub/.git/config")
    assert "a.b" not in git(workspace / "sub", "config", "--list")


def test_protected_folder_gets_one_denial(hood, workspace):
    for name in "abc":
        write(workspace / ".git/hooks" / name)
    result = sh(hood, "rm .git/hooks/*")
    assert len(result.denials) == (1 if has_mounts(hood) else 0)
    assert was_kept_out(result, ".git/hooks/a")
    assert len([*(workspace / ".git/hooks").iterdir()]) == 3
