"""The provider, under Inspect's own conformance cases and in a real evaluation."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import anyio
import archives
import psutil
import pytest
from archives import docker_save, system, tar
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.context import sandbox_default_context_var, setup_sandbox_environment

from fumehood.adapters.inspect_provider import InspectSandbox
from fumehood.audit.log import default_path
from fumehood.executor import ConfigurationError
from fumehood.profiles.linux import ids
from support import SECRET, cli, eventually, listing, logged_calls, write

# Each makes an account as root, which a sandbox with one user cannot do.
NEED_ANOTHER_USER = ["test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"]
CASES = [name for name in self_check.__all__ if name not in NEED_ANOTHER_USER]
PAGE = Path(__file__).parents[2] / "docs/reference/evaluations.md"


@contextlib.asynccontextmanager
async def sample(config=None):
    environments = await InspectSandbox.sample_init("task", config and str(config), {})
    try:
        yield environments["default"]
    finally:
        await InspectSandbox.sample_cleanup("task", None, environments, False)


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """Where samples keep their folders."""
    (tmp_path / "samples").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "samples"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "samples"))
    return tmp_path / "samples"


@pytest.fixture
def within_sample(samples):
    def run(script, config=None):
        async def main():
            async with asyncio.timeout(60), sample(config) as box:
                await script(box)

        asyncio.run(main())
        assert listing(samples) == []

    return run


async def sh(box, line, **options):
    return await box.exec(["sh", "-c", line], **options)


@pytest.mark.bubblewrap("its cases name /etc and /tmp, which must be the sandbox's own")
def test_self_check(samples):
    """A few cases run at a time: several only wait, and some have a time limit of their own."""
    places = asyncio.Semaphore(3)

    async def run(name):
        async with places, sample() as box:
            await getattr(self_check, name)(box)

    async def main():
        # Cases name /etc, /etc/passwd and /tmp. None runs unless those are the sandbox's own.
        async with sample() as box:
            name = (await sh(box, "mktemp /tmp/XXXXXXXXXXXX")).stdout.strip()
            assert name.startswith("/tmp/")
            assert not os.path.exists(name)
            assert (await sh(box, "getent passwd | cut -d: -f1")).stdout == "sandbox\n"
        return await asyncio.gather(*map(run, CASES), return_exceptions=True)

    raised = dict(zip(CASES, asyncio.run(main()), strict=True))
    assert {name: error for name, error in raised.items() if error} == {}
    assert len(raised) >= 41
    assert listing(samples) == []


def test_left_out_cases_are_documented_and_refused(within_sample):
    assert all(f"`{name}`" in PAGE.read_text("utf-8") for name in NEED_ANOTHER_USER)

    async def script(box):
        for operation in (
            box.exec(["touch", "made"], user="other"),
            box.write_file("made", "", user="other"),
            box.read_file("made", user="other"),
        ):
            with pytest.raises(SandboxUserUnsupportedError):
                await operation
        assert (await box.exec(["ls"], user=str(os.getuid()))).stdout == ""

    within_sample(script)


def test_commands_are_confined(within_sample, tmp_path, monkeypatch):
    monkeypatch.setenv("A_KEY", SECRET)
    private, made = write(tmp_path / "private", "words"), tmp_path / "made"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        port = listener.getsockname()[1]
        line = f"cat {private}; echo ${{#A_KEY}}; touch {made}; echo > /dev/tcp/127.0.0.1/{port}"

        async def script(box):
            assert (await box.exec(["bash", "-c", line])).stdout == "0\n"

        within_sample(script)
        assert not made.exists()
        with pytest.raises(BlockingIOError):
            listener.accept()

        control = subprocess.run(["bash", "-c", line], capture_output=True, text=True, check=True)
        assert control.stdout == f"words{len(SECRET)}\n"
        assert made.exists()
        listener.accept()[0].close()


def test_files_left_by_a_command_are_hostile(within_sample, tmp_path):
    private = write(tmp_path / "private" / "file", "words")

    async def script(box):
        made = f"ln -s {private} link; ln -s {private.parent} folder; ln -s loop loop; mkfifo fifo"
        workspace = Path((await sh(box, f"{made}; ln -s own inner; pwd")).stdout.strip())
        assert (workspace / "link").read_text() == "words"  # On the host, the link works.
        for name in ("link", "folder/file", "fifo", "loop", str(private), "nul\0"):
            with pytest.raises((FileNotFoundError, PermissionError)):
                await box.read_file(name)
            with pytest.raises((FileNotFoundError, PermissionError)):
                await box.write_file(name, "changed")
        await box.write_file("inner", "a\r\n")
        assert await box.read_file("own") == "a\r\n"

    within_sample(script)
    assert (listing(private.parent), private.read_text()) == (["file"], "words")


def test_swapped_parcel_is_not_followed(within_sample, tmp_path):
    private = write(tmp_path / "private", "words")

    async def script(box):
        for line, reason in [(f"ln -s {private}", "symbolic links"), ("mkfifo", "regular file")]:
            with box.sample.transfer_file() as (path, opened):
                await sh(box, f"{line} {path}")
                with pytest.raises(OSError, match=reason), opened():
                    pass
        with box.sample.transfer_file() as (path, opened):
            await sh(box, f"printf plain > {path}")
            with opened() as file:
                assert file.read() == b"plain"

    within_sample(script)


def test_tmp_lasts_for_one_sample(within_sample, confiner):
    async def script(box):
        name = (await sh(box, "mktemp")).stdout.strip()
        assert await box.read_file(name) == ""
        if confiner == "bubblewrap":
            assert (name.startswith("/tmp/"), os.path.exists(name)) == (True, False)
        async with sample() as other:
            assert not (await other.exec(["cat", name])).success

    within_sample(script)


def test_a_setup_script_runs_and_its_job_lasts(within_sample):
    async def script(box):
        setup = b"#!/bin/sh\nls -A > seen; mkfifo asked; cat asked > got 2>&- &"
        sandbox_default_context_var.set("a")
        await setup_sandbox_environment(setup, {"a": box})
        assert await box.read_file("seen") == "seen\n"
        wait = "echo hi > asked; until [ -s got ]; do sleep 0.01; done; cat got"
        assert (await sh(box, wait)).stdout == "hi\n"

    within_sample(script)


@pytest.mark.bubblewrap("/tmp is a mount")
def test_mount_points_in_tmp_cannot_be_swapped_for_links(tmp_path):
    """The next sandbox would follow such a link as it mounts the granted path."""
    with tempfile.TemporaryDirectory(dir="/tmp") as top:
        granted = write(Path(top, "deep", "data"), "words")
        policy = write(tmp_path / "policy.toml", f'sandbox.read = ["{granted}"]')

        async def main():
            async with sample(policy) as box:
                assert (await sh(box, "mkdir /tmp/own && mv /tmp/own /tmp/moved")).success
                for folder in (top, granted.parent):
                    assert not (await sh(box, f"mv -T {folder} /tmp/away")).success
                assert not (await sh(box, f"touch {top}/stray")).success
                assert await box.read_file(str(granted)) == "words"

        asyncio.run(main())


def test_policy_sets_access_and_ceilings(within_sample, tmp_path):
    lines = ["[sandbox]", 'hide = ["key"]', "timeout = 3", "max_output = 1000"]

    async def script(box):
        await sh(box, "echo words | tee key > open")
        assert await box.read_file("open") == "words\n"
        with pytest.raises(PermissionError):
            await box.read_file("key")
        with pytest.raises(TimeoutError) as late:
            await sh(box, "echo begun; sleep 30", timeout=50)
        assert late.value.truncated_output == "begun\n"
        with pytest.raises(OutputLimitExceededError):
            await box.exec(["seq", "1000"])

    within_sample(script, write(tmp_path / "policy.toml", "\n".join(lines)))


def test_output_is_exact_and_the_log_is_redacted(within_sample, monkeypatch):
    monkeypatch.setenv("A_KEY", SECRET)

    async def script(box):
        result = await sh(box, "tee /dev/stderr", input=SECRET)
        assert (result.stdout, result.stderr) == (SECRET, SECRET)

    within_sample(script)
    assert SECRET not in str(logged_calls(default_path()))


@pytest.mark.parametrize("policy", ["", "sandbox.disposable = false"])
def test_a_sample_may_use_all_its_own_files(within_sample, tmp_path, policy):
    async def script(box):
        await sh(box, "echo PORT=1 >.env; git init -q project")
        result = await sh(box, "cat .env; rm -rf project && echo removed")
        assert result.stdout == "PORT=1\nremoved\n"

    within_sample(script, write(tmp_path / "policy.toml", policy))


@pytest.fixture
def compose_file(tmp_path):
    """One service, in a tiny image."""
    layer = tar(*system(), archives.folder("app", uid=1000), archives.file("app/own", "own"))
    settings = {"Env": ["A=image", "B=image"], "WorkingDir": "/app"}
    settings["Entrypoint"] = ["sh", "-c", 'echo "$@" >/tmp/started', "sh"]
    (tmp_path / "image.tar").write_bytes(tar(*docker_save(layer, **settings)))

    def save(**service):
        document = {"services": {"default": {"image": "./image.tar", **service}}}
        return write(tmp_path / "compose.yaml", json.dumps(document))

    return save


@pytest.mark.bubblewrap("an image needs an overlay")
def test_a_sample_runs_in_its_image(within_sample, compose_file):
    async def script(box):
        assert (await sh(box, 'cat own; echo " $A $B $PWD"')).stdout == "own image compose /app\n"
        wait = "until [ -s /tmp/started ]; do sleep 0.01; done; cat /tmp/started"
        assert (await sh(box, wait)).stdout == "two words\n"
        await box.write_file("/new/-deep/file", data := bytes(range(256)))
        assert await box.read_file("../new/-deep/file", text=False) == data
        for name, error in (("none", FileNotFoundError), ("/app", IsADirectoryError)):
            with pytest.raises(error):
                await box.read_file(name)
        with pytest.raises(PermissionError):
            await box.read_file("/dev/zero")
        with pytest.raises(PermissionError):
            await box.exec(["./own"])
        missing = await box.exec(["ls"], cwd="absent")
        assert (missing.success, missing.stdout, "absent" in missing.stderr) == (False, "", True)
        async with sample(config) as other:
            assert not (await other.exec(["ls", "/new"])).success

    config = compose_file(environment=["B=compose"], command="two words")
    within_sample(script, config)
    assert "fumehood-sample" not in cli("space").stdout


@pytest.mark.bubblewrap("an image needs an overlay")
def test_another_user_is_real_or_refused(within_sample, compose_file):
    async def script(box):
        await box.write_file("/root/secret", "words", user="root")
        if not ids.subordinate_ids():
            with pytest.raises(SandboxUserUnsupportedError, match="subordinate ids"):
                await box.exec(["id", "-u"], user="ann")
            return
        await box.write_file("hers", "text", user="ann")
        assert (await sh(box, "id -u; stat -c %u hers .", user="ann")).stdout == "1000\n" * 3
        assert await box.read_file("/root/secret", user="ann") == "words"
        await box.exec(["chmod", "600", "/root/secret"])
        with pytest.raises(PermissionError):
            await box.read_file("/root/secret", user="ann")
        with pytest.raises(PermissionError):
            await box.write_file("/root/secret", "", user="ann")
        with pytest.raises(SandboxUserUnsupportedError, match="nobody-at-all"):
            await box.exec(["id"], user="nobody-at-all")

    within_sample(script, compose_file())


IMAGE_TASKS = """
import os
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import ComposeConfig, ComposeService, sandbox

@solver
def look():
    async def solve(state, _):
        state.output.completion = (await sandbox().exec(["sh", "-c", "echo $B"])).stdout.strip()
        return state
    return solve

def run(override="fumehood", own=None, declared="docker"):
    task = Task([Sample("a", sandbox=own, metadata={"b": "meta"})], solver=look(), sandbox=declared)
    (log,) = eval(task, "mockllm/model", sandbox=override, display="none")
    print(log.error.message if log.error else log.samples[0].output.completion or "host")

run(declared=("docker", "compose.yaml"))
run(own=("docker", ComposeConfig(services={"default": ComposeService(image="./image.tar")})))
run(("fumehood", "read-only"))
os.remove("compose.yaml")
run()
os.rename("recipe", "Dockerfile")
run()
run(("fumehood", "policy.toml"))
"""


@pytest.mark.bubblewrap("an image needs an overlay")
@pytest.mark.usefixtures("buildah")
def test_inspect_finds_a_tasks_image(samples, tmp_path, compose_file):
    task = tmp_path / "task"
    write(task / "policy.toml")
    compose_file(environment={"B": "${SAMPLE_METADATA_B}"}).rename(task / "compose.yaml")
    (tmp_path / "image.tar").rename(task / "image.tar")
    (task / "root.tar").write_bytes(tar(*system()))
    write(task / "recipe", "FROM scratch\nADD root.tar /\nENV B=built")
    env = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-P", write(task / "task.py", IMAGE_TASKS)]
    done = subprocess.run(command, cwd=task, env=env, capture_output=True, text=True, timeout=300)
    assert done.stdout.split() == ["meta", "image", "host", "host", "built", "built"], done


def test_policy_may_not_grant_the_samples_folders(samples, tmp_path):
    policy = write(tmp_path / "policy.toml", f'sandbox.write = ["{samples}"]')
    with pytest.raises(ConfigurationError, match="where samples keep their own files"):
        asyncio.run(InspectSandbox.task_init("task", str(policy)))
    assert listing(samples) == []


def test_task_stops_without_a_sandbox(samples, tmp_path, monkeypatch):
    asyncio.run(InspectSandbox.task_init("task", None))
    broken = write(tmp_path / "bin" / "bwrap", "#!/bin/sh\nexit 1\n", 0o755)
    monkeypatch.setenv("PATH", f"{broken.parent}:{os.environ['PATH']}")
    monkeypatch.setattr("fumehood.profiles.linux.inside.rulesets.kernel_abi", lambda: 0)
    with pytest.raises(SandboxUnavailableError):
        asyncio.run(InspectSandbox.task_init("task", None))
    assert [call["status"] for call in logged_calls(default_path())] == [
        "executed",
        "sandbox_error",
    ]
    assert listing(samples) == []


def test_unusable_commands_fail_without_ending_the_sample(within_sample):
    async def script(box):
        assert (await box.exec(["no-such-program"])).returncode == 127
        assert "NUL" in (await sh(box, "echo \0")).stderr
        assert not (await box.exec(["touch", "made"], cwd="absent")).success
        assert (await box.exec(["ls"])).stdout == ""
        await sh(box, "mkdir -p a/b; chmod 0 a/b a")  # Nor do they stop the clean-up.

    within_sample(script)


def test_log_names_variables_without_their_values(within_sample):
    async def script(box):
        assert (await sh(box, 'test "${#WORD}" = 6', env={"WORD": "hunter"})).success

    within_sample(script)
    (call,) = logged_calls(default_path())
    assert call["arguments"]["env"] == ["WORD"]
    assert "hunter" not in str(call)


@pytest.mark.parametrize("ending", ["cancel", "cleanup"])
def test_no_child_outlives_its_caller_or_sample(samples, ending):
    async def main():
        async with anyio.create_task_group() as outer, sample() as box:
            async with anyio.create_task_group() as inner:
                (inner if ending == "cancel" else outer).start_soon(sh, box, ": > on; sleep 30")
                await asyncio.to_thread(eventually, lambda: list(samples.glob("*/workspace/on")))
                children = psutil.Process().children(recursive=True)
                inner.cancel_scope.cancel()
            statuses = [call["status"] for call in logged_calls(default_path())]
            assert (statuses == ["killed"]) == (ending == "cancel")
        return children

    earlier = set(psutil.Process().children(recursive=True))
    children = set(asyncio.run(main())) - earlier
    assert children
    assert not any(child.is_running() for child in children)
    assert [call["status"] for call in logged_calls(default_path())] == ["killed"]
    assert listing(samples) == []


def test_evaluation(samples, tmp_path):
    """In a process of its own, which finds the provider by its entry point."""
    folder = tmp_path / "task"
    write(folder / "policy.toml", 'sandbox.hide = ["answer"]')
    script = Path(__file__).with_name("inspect_evaluation.py")
    env = {**os.environ, "XDG_DATA_HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    options = {"cwd": folder, "env": env, "capture_output": True, "text": True, "timeout": 120}
    ended = subprocess.run([sys.executable, script], **options)
    assert ended.stdout.split() == ["success", "counts=C", "peeks=I"], ended.stderr

    calls = logged_calls(default_path())
    commands = {call["arguments"]["argv"][-1]: call for call in calls}
    assert commands["wc -l < data > result"]["session_id"].startswith("lines/counts/")
    assert commands["cat answer > result"]["status"] == "failed"
    assert {"write data", "read result"} < {call["arguments"].get("action") for call in calls}
    assert {call["enforcement"]["level"] for call in calls} == {"kernel"}
    assert list(samples.glob("fumehood-*")) == []


SESSION_TASK = """
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.tool import bash_session, text_editor
from inspect_ai.util import sandbox


@solver
def work():
    async def solve(state, generate):
        shell, editor = bash_session(), text_editor()
        await shell(action="type_submit", input="cd /tmp; A=$((6 * 7))")
        await shell(action="type_submit", input="echo $PWD-$A > /tmp/said")
        while not (await sandbox().exec(["test", "-s", "/tmp/said"])).success:
            pass
        await editor(command="str_replace", path="/tmp/said", old_str="42", new_str="43")
        remote = await sandbox().exec_remote(["cat", "/tmp/said"], stream=False)
        print("said", remote.stdout)
        return state

    return solve


task = Task([Sample("a")], solver=work(), sandbox="fumehood")
(log,) = eval(task, "mockllm/model", display="none")
assert log.status == "success", log.error.traceback
"""


@pytest.mark.bubblewrap("Inspect installs its server at a fixed path in /var/tmp")
def test_tools_that_need_inspects_server(samples, tmp_path):
    env = {**os.environ, "XDG_DATA_HOME": str(tmp_path / "data"), "XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-P", write(tmp_path / "task.py", SESSION_TASK)]
    done = subprocess.run(
        command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300
    )
    assert "said /tmp-43" in done.stdout, done.stderr
    assert list(samples.glob("fumehood-inspect-*")) == []
