"""Running in an image: what a tool finds there, what lasts, and what it cannot reach."""

import http.server
import json
import os
import shutil
import stat
import threading
from pathlib import Path

import pytest
from archives import docker_save, file, system, tar
from roots import PROGRAMS, families, make_image, needs_users

from fumehood import ConfigurationError
from fumehood.audit.reading import LogReader
from fumehood.executor.images.roots import real_in
from fumehood.profiles.interpreter import base_executable
from fumehood.profiles.linux import ids
from support import agent, cell, cli, eventually, is_running, line, need, output, sh, warned, write

pytestmark = pytest.mark.bubblewrap("an image needs namespaces")


@pytest.fixture
def image(tmp_path):
    return make_image(tmp_path / "image")


@pytest.fixture
def in_image(supervisor, image):
    def make(session=None, *, more=(), **sandbox):
        sandbox = {"image": str(image), "workdir": "/app", **sandbox}
        policy = {"sandbox": sandbox} if session is None else agent(session, sandbox)
        return supervisor(policy, **dict(more))

    return make


def add_programs(image, names):
    need(*names.split())
    shutil.rmtree(image)
    make_image(image, f"{PROGRAMS} {names}")


def test_the_tool_is_root_and_its_writes_last_but_not_in_the_image(in_image, image, workspace):
    hood = in_image()
    result = sh(hood, "id -u; pwd; echo $HOME; echo 1 | cat > /etc/name; touch /tmp/t ~/h w")
    assert result.stdout.split() == ["0", "/app", "/root"]
    assert [effect.path for effect in result.effects] == ["w"]
    for persistent in (False, True):
        assert output(sh(hood, "cat /etc/name /tmp/t ~/h", persistent=persistent)) == "1\n"
    assert (image / "etc/name").read_text() == output(sh(in_image(), "cat /etc/name")) == "tiny\n"
    assert os.listdir(workspace) == ["w"]


def test_the_images_settings_apply_and_the_log_names_it(supervisor, saved, log, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", "/of/the/host")
    settings = {"Env": ["PATH=/bin", "A=image", "B=image"], "WorkingDir": "/srv/work"}
    source = saved(tar(*docker_save(tar(*system(), file("etc/x")), **settings)))
    hood = supervisor(sandbox={"image": source, "set_env": {"B": "policy"}})
    result = sh(hood, "pwd; echo $PATH $A $B $VIRTUAL_ENV")
    assert result.stdout == "/srv/work\n/bin image policy\n"
    assert result.image.startswith("sha256:")
    with LogReader(str(log)) as reader:
        for number in (1, 2):
            assert json.loads(reader.record(number).detail)["image"] == result.image


def test_only_the_workspace_and_the_grants_are_visible(in_image, tmp_path, workspace):
    write(tmp_path / "other/file", "other")
    write(workspace / ".env", "KEY=dummy")
    assert sh(in_image(), f"ls {tmp_path}/other /usr/bin /proc/1/root/ {workspace}").stdout == ""
    assert (
        output(sh(in_image(read=[str(tmp_path / "other")]), f"cat {tmp_path}/other/*")) == "other"
    )


def test_a_grant_above_the_workspace_does_not_show_its_secrets(supervisor, image, tmp_path):
    write(tmp_path / "above/ws/.env", "KEY=dummy")
    write(tmp_path / "above/note", "note")
    sandbox = {"image": str(image), "read": [str(tmp_path / "above")]}
    hood = supervisor(sandbox=sandbox, folder=tmp_path / "above/ws")
    assert sh(hood, f"cat .env {tmp_path}/above/ws/.env {tmp_path}/above/note").stdout == "note"


def test_the_workspace_keeps_its_hiding_holding_and_undo(in_image, workspace):
    write(workspace / ".env", "KEY=dummy")
    write(workspace / "a.txt", "mine")
    hood = in_image({})
    result = line(hood, "cat .env; echo theirs > a.txt; echo run > .envrc")
    assert "dummy" not in result.stdout
    assert result.held == [".envrc"]
    assert hood.undo().status == "executed"
    assert (workspace / "a.txt").read_text() == "mine"


def test_an_agent_works_with_sh_alone(in_image):
    hood = in_image({})
    assert "POSIX sh" in json.dumps(hood.tools())
    assert output(line(hood, "echo one > /app/f; cd /opt; export A=\"it's\n'b'\"")) == ""
    assert output(line(hood, 'pwd; echo "$A"; unset A')) == "/opt\nit's\n'b'\n"
    assert (line(hood, 'echo "${A-gone}"; exit 3').stdout, line(hood, "exit 3").exit_code) == (
        "gone\n",
        3,
    )
    assert hood.call("write_file", {"path": "/app/g", "content": "two"}).status == "executed"
    assert "one" in hood.call("read_file", {"path": "/app/f"}).value
    assert hood.call("read_file", {"path": "/etc/name"}).status == "rejected"
    assert output(line(hood, "cat /app/g")) == "two"
    assert "python3" in cell(hood, "1").error
    job = line(hood, "read x; echo got $x", interactive=True, timeout=0.2).jobs[0]
    assert "got it" in hood.call("send_input", {"pid": job.pid, "text": "it\n"}).stdout


def test_an_image_needs_only_sh(supervisor, tmp_path):
    image = make_image(tmp_path / "image", "sh")
    for name in ("etc", "opt", "root", "tmp"):
        shutil.rmtree(image / name)
    hood = supervisor(agent(sandbox={"image": str(image)}))
    assert output(line(hood, "echo a > /tmp/a; read a < /tmp/a; echo $a; pwd")) == "a\n/workspace\n"


def test_cwd_may_be_anywhere(in_image, workspace):
    (workspace / "sub").mkdir()
    hood = in_image()
    for given, found in (("/opt", "/opt"), ("sub", "/app/sub"), (workspace / "sub", "/app/sub")):
        assert output(sh(hood, "pwd", cwd=given)) == f"{found}\n"
    assert "/none" in sh(hood, "true", cwd="/none").error


def test_the_images_files_join_the_workspace_and_replace_none(in_image, image, workspace):
    for name in ("same", "sub/new", ".envrc"):
        write(image / "app" / name, "image\n")
    write(workspace / "same", "owner\n")
    hood = in_image()
    hood.check("calc", {"expression": "1"})
    assert os.listdir(workspace) == ["same"]
    assert output(sh(hood, "cat same sub/new .envrc")) == "owner\nimage\nimage\n"
    assert sorted(os.listdir(workspace)) == ["same", "sub"]
    assert hood.undo().status == "executed"
    assert os.listdir(workspace) == ["same"]


@pytest.mark.parametrize("kind", ["reading", "dry", "dry and persistent", "review"])
def test_a_call_that_must_change_nothing_leaves_the_root_alone(supervisor, image, kind):
    tools = [{"name": "run_terminal", "permissions": {"filesystem": "read"}}] * (kind == "reading")
    session = {"persistent": "persistent" in kind, "mode": "review" if kind == "review" else "auto"}
    policy = agent(session, {"image": str(image)}, tools=tools)
    hood = supervisor(policy, dry_run="dry" in kind, approver=lambda _: True)
    assert line(hood, "echo ran; touch /new /run/new; rm /etc/name").stdout == "ran\n"
    assert line(hood, "ls /new /run/new /etc/name").stdout == "/etc/name\n"


def test_nothing_left_in_the_root_redirects_a_mount(in_image, tmp_path, workspace):
    write(workspace / "mine", "mine")
    write(tmp_path / "granted/file", "granted")
    (tmp_path / "outside").mkdir()
    hood = in_image(workdir="/home/ann/app")
    top = tmp_path.parts[1]
    planted = f"""mv /home /moved; ln -s {tmp_path}/outside /home; rm -rf /{top}; ln -s /proc /{top}
        mv /run /r; mv /proc /p; mv /dev /d; ln -sf {tmp_path}/outside/hosts /etc/hosts; true"""
    sh(hood, planted)
    script = f"cat mine {tmp_path}/granted/file; stat -c %F /home /run /proc /dev"
    result = sh(hood, script, read=[tmp_path / "granted"])
    assert result.stdout == "minegranted" + "directory\n" * 4
    assert os.listdir(tmp_path / "outside") == []


def test_our_code_is_never_loaded_from_the_root(in_image):
    library = os.path.dirname(os.__file__)
    hood = in_image({"allow_commands": ["true"], "mode": "confirm"}, more={"explain": True})
    for name in ("shutil", "termios", "struct", "json/__init__", "encodings/ascii"):
        path = f"{library}/{name}.py"
        code = "open('/loaded', 'w')"
        output(sh(hood, f'mkdir -p {os.path.dirname(path)}; echo "{code}" > {path}'))
    assert line(hood, "true").status == "executed"
    assert sh(hood, "ls /loaded").exit_code


def test_capabilities_do_not_reach_our_first_process(in_image):
    script = """for f in mem environ fd/3 root/etc/name cwd/etc/name exe; do
        (: < /proc/$1/$f) 2>/dev/null && echo $f; done; kill -9 $1; kill -STOP $1 2>/dev/null"""
    hood = in_image()
    control = sh(hood, f"sleep 9 3</etc/name & sleep 0.2; set $!; {script}; true")
    assert {"environ", "fd/3", "exe"} <= {*control.stdout.split()}
    result = sh(hood, f"set 1; {script}; echo alive")
    assert (result.stdout, result.status) == ("alive\n", "executed")


def test_the_hosts_interpreter_cannot_be_changed_through_proc(in_image):
    """The holder of an interactive job is a fork of our interpreter, which tools can look into."""
    hood = in_image({})
    line(hood, "cat", interactive=True, timeout=0.2)
    inode = os.stat(base_executable()).st_ino
    found = f'[ "$(stat -Lc %i $f 2>/dev/null)" = {inode} ]'
    script = f"for f in /proc/[0-9]*/exe; do {found} && exec 5<$f; done; cat /proc/self/fdinfo/5"
    mount = output(line(hood, script)).partition("mnt_id:")[2].split()[0]
    tables = (
        path.read_text() for path in Path("/proc").glob("[0-9]*/mountinfo") if _is_server(path)
    )
    rows = [row.split() for table in tables for row in table.splitlines()]
    assert {row[5].split(",")[0] for row in rows if row[0] == mount} == {"ro"}


def _is_server(path):
    try:
        return b"root_server" in path.with_name("cmdline").read_bytes() and path.read_text()
    except OSError:
        return False


def test_capabilities_do_not_undo_a_guard(in_image, image, workspace):
    add_programs(image, "mount umount unshare chroot")
    write(workspace / ".env", "KEY=dummy")
    write(workspace / ".ssh/key", "dummy")
    write(workspace / ".git/hooks/pre-commit", "mine")
    write(workspace / ".git/HEAD", "ref: refs/heads/main\n")
    script = """umount .env; umount -l .ssh; mount --bind /app /opt; mount -o remount,rw .git/hooks
        unshare -rm umount .env; chroot / echo entered; chmod 777 .env .ssh; mv .git g; rm .env
        cat .env .ssh/key /opt/.env; echo theirs > .git/hooks/pre-commit; echo ran"""
    assert sh(in_image(live=["."]), script).stdout == "ran\n"
    assert (workspace / ".git/hooks/pre-commit").read_text() == "mine"
    assert "dummy" in sh(in_image(live=["."], disposable=True), "cat .env").stdout


def test_capabilities_do_not_raise_a_limit(in_image):
    result = sh(
        in_image(file_size="1MiB"), "ulimit -f unlimited; dd if=/dev/zero of=/f bs=2M count=1"
    )
    assert result.limit == "disk"


@needs_users
def test_other_users_are_under_the_same_limits(in_image, image, marker):
    add_programs(image, "setpriv")
    many = "i=1; while [ $i -lt 40 ]; do setpriv --reuid $i sleep 5 & i=$((i+1)); done; wait"
    assert sh(in_image(processes=20), many).limit == "processes"
    result = sh(in_image(), f"setpriv --reuid 7 sleep {marker}", persistent=True, timeout=0.5)
    assert result.limit == "time"
    assert not is_running(marker)


@pytest.mark.parametrize("target", ["/big", pytest.param("/app/p/big", marks=needs_users)])
def test_the_root_counts_against_disk(in_image, target):
    hood = in_image(disk="4MiB")
    assert sh(hood, "dd if=/dev/zero of=/small bs=1M count=1").status == "executed"
    script = f"mkdir -m 700 p; chown 5 p; dd if=/dev/zero of={target} bs=1M count=8; sleep 20"
    result = sh(hood, script)
    assert (result.limit, result.usage.wall_seconds < 20) == ("disk", True)
    assert "--disk" in result.error
    if target == "/big":
        assert sh(hood, "echo more > /more").exit_code
        assert sh(hood, "rm /big").status == sh(hood, "echo more > /more").status == "executed"


def test_a_background_job_cannot_pass_disk(in_image, workspace, marker):
    hood = in_image(disk="4MiB")
    job = "until [ -e go ]; do sleep 0.05; done; dd if=/dev/zero of=/big bs=1M count=8"
    sh(hood, f"sleep {marker} & ({job}) &", persistent=True)
    eventually(lambda: is_running(marker))
    write(workspace / "go")
    eventually(lambda: not is_running(marker))
    assert "sandbox_restarted" in warned(sh(hood, "true", persistent=True))


@needs_users
def test_users_are_real(in_image):
    hood = in_image()
    assert (
        output(sh(hood, "id -u; id -G; echo ~ > /dev/stdout", user="ann"))
        == "1000\n1000 50\n/tmp\n"
    )
    assert output(sh(hood, "id -u; id -G", user="7:staff", persistent=True)) == "7\n50\n"
    assert sh(hood, "touch /etc/name", user="ann").exit_code
    output(sh(hood, "chown ann:staff /etc/name; chmod 4600 /etc/name"))
    assert (
        output(sh(hood, "touch /etc/name; stat -c %U:%G:%a /etc/name", user=1000))
        == "ann:staff:4600\n"
    )
    assert "no user bob" in sh(hood, "true", user="bob").error


def test_without_subordinate_ids_changing_user_is_refused(in_image, image, monkeypatch):
    add_programs(image, "setpriv")
    monkeypatch.setattr(ids, "subordinate_ids", lambda: None)
    hood = in_image()
    with pytest.raises(ConfigurationError, match="uidmap"):
        sh(hood, "true", user="ann")
    assert sh(hood, "setpriv --reuid 1000 id -u").stdout == ""
    assert output(sh(hood, "chown 5:5 /etc/name; stat -c %u /etc/name", user="root")) == "0\n"


@pytest.mark.parametrize("settings", [{}, {"disposable": True}, {"live": ["."]}, "write", "fork"])
def test_no_dangerous_file_reaches_the_owners_folders(in_image, workspace, tmp_path, log, settings):
    folder, inside = workspace, "/app"
    if settings == "write":
        folder = tmp_path / "out"
        folder.mkdir()
        inside, settings = folder, {"write": [str(folder)]}
    hood = parent = in_image(**({"disposable": True} if settings == "fork" else settings))
    if settings == "fork":
        hood = parent.fork()
        folder = Path(hood.workspace)
    script = "mkdir -m 700 d /d; echo 1 > d/f; touch s /d/f; chown -R 5:5 . d /d; chmod 4755 s d/f"
    sh(hood, f"cd {inside}; {script}")
    assert (folder / "d/f").read_text() == "1\n"
    for path in (folder, *folder.rglob("*")):
        assert path.lstat().st_uid == os.getuid()
        assert settings == "fork" or not path.lstat().st_mode & stat.S_ISUID
    assert stat.S_IMODE(families(log)[0].stat().st_mode) == 0o700
    hood.close(), parent.close()
    assert families(log) == []


def test_the_network_list_holds_in_an_image(in_image, image):
    add_programs(image, "bash")
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    port = server.server_port
    request = f"GET / HTTP/1.1\r\nHost: localhost:{port}\r\n\r\n"
    script = f"exec 3<>/dev/tcp/127.0.0.1/{port}; echo '{request}' >&3; read -r a <&3; echo $a"
    try:
        assert "501" in in_image(network=[f"localhost:{port}"]).exec(["bash", "-c", script]).stdout
        assert "501" not in in_image().exec(["bash", "-c", script]).stdout
    finally:
        server.shutdown(), server.server_close()


@pytest.mark.parametrize("name", ["landlock", "directory"])
def test_a_backend_without_mounts_refuses_an_image(in_image, name):
    with pytest.raises(ConfigurationError, match=f"overlay, and the {name} backend"):
        in_image(more={"backend": name})


def test_bad_settings_are_refused_and_leave_nothing(in_image, supervisor, log):
    for workdir in ("app", "/", "/proc/x"):
        with pytest.raises(ConfigurationError, match="workdir"):
            in_image(workdir=workdir)
    assert families(log) == []
    with pytest.raises(ConfigurationError, match="is a path in an image"):
        supervisor(sandbox={"workdir": "/app"})
    with pytest.raises(ConfigurationError, match="needs an image"):
        sh(supervisor(), "true", user="ann")


def test_flags_and_policy_diff(image, workspace, tmp_path):
    flags = ["--workspace", workspace, "--image", image, "--workdir", "/w"]
    assert cli("exec", *flags, "--", "sh", "-c", "pwd; cat /etc/name").stdout == "/w\ntiny\n"
    write(tmp_path / "b.toml", '[sandbox]\nimage = "image"')
    write(tmp_path / "a.toml", "[sandbox]")
    shown = cli("policy", "diff", tmp_path / "a.toml", tmp_path / "b.toml").stdout
    assert "sandbox.image" in shown
    assert str(image) in shown


def test_links_are_resolved_inside_the_image(tmp_path):
    (tmp_path / "a").symlink_to("/b/c")
    (tmp_path / "up").symlink_to("../../../a")
    (tmp_path / "loop").symlink_to("loop")
    assert real_in(str(tmp_path), "/up/../d") == "/b/d"
    with pytest.raises(ConfigurationError, match="too many links"):
        real_in(str(tmp_path), "/loop")


def test_the_first_large_range_of_the_user_is_taken():
    table = "bob:1:65536\nann:5:10\nann:x:y\n\n1000:200000:65536\nann:300000:65536"
    assert ids.first_id(table, {"ann", "1000"}) == 200000
    assert ids.first_id(table, {"eve"}) is None
