"""Background jobs, limits, and the end of a persistent sandbox."""

import asyncio
import gc
import subprocess
import sys

import psutil
import pytest

from fumehood import Supervisor
from support import (
    agent,
    cell,
    cli,
    eventually,
    is_running,
    line,
    logged_calls,
    output,
    seen_workspace,
    warned,
    write,
)

SERVER = f"{sys.executable} -u -m http.server 8123 --bind 127.0.0.1"
FETCH = f"""{sys.executable} -c '
import urllib.request; print(urllib.request.urlopen("http://127.0.0.1:8123/a.txt").read())'"""


def test_a_server_is_started_tested_read_and_stopped(hood, workspace):
    write(workspace / "a.txt", "served")
    started = line(hood, f"{SERVER} &")
    (job,) = started.jobs
    assert f"process {job.pid}, output in {job.output}" in started.text
    assert "http.server" in job.command
    eventually(lambda: "served" in line(hood, FETCH).stdout)
    eventually(lambda: "GET /a.txt" in line(hood, f"cat {job.output}").stdout)
    assert line(hood, "true").jobs == []
    output(line(hood, f"kill {job.pid}"))
    eventually(lambda: line(hood, FETCH).status == "failed")


def test_a_server_behind_a_shell_is_named_too(hood, marker):
    eventually(
        lambda: (
            f"sleep {marker}"
            in [job.command for job in line(hood, f"cd $TMPDIR && sleep {marker} &").jobs]
        )
    )


def test_a_later_call_reaches_a_jobs_unix_socket(hood):
    start = "import os, socket; s = socket.socket(socket.AF_UNIX); at = os.getenv('TMPDIR') + '/s'"
    cell(hood, f"{start}; s.bind(at); s.listen()")
    code = f"{start}; s.connect(at)"
    output(line(hood, f'{sys.executable} -c "{code}"'))


def test_later_output_is_bounded_and_belongs_to_no_later_call(hood):
    script = "(until [ -e $TMPDIR/go ]; do sleep 0.01; done; seq 600000; echo last >&2) &"
    job = line(hood, script).jobs[0]
    assert output(line(hood, "touch $TMPDIR/go; echo mine")) == "mine\n"
    eventually(lambda: "last" in line(hood, f"grep last {job.output}").stdout)
    assert int(output(line(hood, f"wc -c < {job.output}"))) <= 1 << 20
    assert "dropped" in output(line(hood, f"head -1 {job.output}"))


def test_only_the_latest_finished_logs_are_kept(hood):
    for _ in range(25):
        assert line(hood, "sleep 60 >/dev/null 2>&1 & exec >&- 2>&-; sleep 0.02").jobs
    eventually(lambda: output(line(hood, "ls ~/.jobs | wc -l")) == "20\n")


def test_a_log_is_not_written_through_a_link(hood, workspace):
    result = line(hood, "ln -s $PWD ~/.jobs; (sleep 0.1; echo a; touch $TMPDIR/done) &")
    assert result.jobs
    output(line(hood, "until [ -e $TMPDIR/done ]; do sleep 0.01; done"))
    assert list(workspace.iterdir()) == []


def test_a_timeout_ends_that_call_and_leaves_the_rest(hood, marker):
    output(line(hood, f"export A=1; sleep {marker}1 &"))
    eventually(lambda: is_running(f"{marker}1"))
    result = line(hood, f"(setsid sleep {marker}2 &); trap '' TERM; sleep {marker}3", timeout=1)
    assert (result.status, result.limit, result.jobs) == ("killed", "time", [])
    assert [is_running(f"{marker}{n}") for n in (1, 2, 3)] == [True, False, False]
    result = line(hood, "echo $A")
    assert (output(result), result.warnings) == ("1\n", [])


def test_a_cancel_does_too(hood, marker):
    output(line(hood, f"sleep {marker}1 &"))

    async def cancel():
        task = asyncio.create_task(hood.acall("run_terminal", {"cmd": f"sleep {marker}2"}))
        await asyncio.to_thread(eventually, lambda: is_running(f"{marker}2"))
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel())
    assert [is_running(f"{marker}{n}") for n in (1, 2)] == [True, False]


def test_calls_run_side_by_side(hood):
    async def both():
        lines = (
            "export A=1; mkfifo $TMPDIR/f; cat $TMPDIR/f",
            "export B=2; until [ -p $TMPDIR/f ]; do sleep 0.01; done; echo hi > $TMPDIR/f",
        )
        return await asyncio.gather(*(hood.acall("run_terminal", {"cmd": each}) for each in lines))

    assert [output(each) for each in asyncio.run(both())] == ["hi\n", ""]
    assert output(line(hood, "echo $A$B")) == "12\n"


@pytest.mark.bubblewrap("it signals every process of its PID namespace")
def test_a_tool_that_kills_all_it_can_does_not_end_the_sandbox(hood, marker):
    output(line(hood, f"touch $TMPDIR/a; sleep {marker} &"))
    eventually(lambda: is_running(marker))
    is_inside = "[ $PPID = 1 -a $HOSTNAME = fumehood ]"
    line(hood, f"{is_inside} && {{ kill -9 -1; kill -9 1 2; kill -STOP 1 2; }}")
    eventually(lambda: not is_running(marker))
    assert line(hood, "cd $TMPDIR; ls a").stdout == "a\n"


def test_a_tool_cannot_end_or_stop_the_first_process(hood):
    output(line(hood, "touch $TMPDIR/a"))
    line(hood, "kill -9 $PPID; kill -STOP $PPID")
    assert line(hood, "cd $TMPDIR; ls a").stdout == "a\n"


def test_tools_have_none_of_the_first_processs_rights(hood):
    shown = output(
        line(hood, "grep -E 'Cap(Eff|Prm|Amb)|NoNewPrivs' /proc/self/status; ls /proc/self/fd")
    )
    assert shown.split()[1:8:2] == ["0" * 16] * 3 + ["1"]
    assert shown.split()[8:] == ["0", "1", "113", "2", "3"]
    paths = "/proc/$PPID/{,task/*/}{environ,fd/0,mem,root/usr} /proc/$$/environ"
    opened = line(hood, f"for path in {paths}; do true < $path && echo ${{path/$$/own}}; done")
    assert opened.stdout == "/proc/own/environ\n"


_HOLD = 'import time; a = b"a" * (100 << 20); open("held", "w"); time.sleep(%s)'
HOLD = f"{sys.executable} -c '{_HOLD}'"


@pytest.mark.usefixtures("limiting")
def test_memory_is_limited_for_the_whole_sandbox(supervisor):
    hood = supervisor(agent(sandbox={"memory": "170MiB"}))
    output(line(hood, f"{HOLD % 60} & until [ -e held ]; do sleep 0.01; done"))
    assert line(hood, HOLD % 30).limit == "memory"
    output(line(hood, "true"))


@pytest.mark.usefixtures("limiting")
def test_processes_are_limited_for_the_whole_sandbox(supervisor):
    hood = supervisor(agent(sandbox={"processes": 20}))
    twelve = "for n in $(seq 12); do sleep 30 & done"
    output(line(hood, twelve))
    assert line(hood, f"{twelve}; wait").limit == "processes"
    output(line(hood, "true"))


@pytest.mark.usefixtures("limiting")
def test_memory_is_limited_between_calls(supervisor, marker):
    hood = supervisor(agent(sandbox={"memory": "60MiB"}))
    script = f"(until [ -e go ]; do sleep 0.01; done; exec {HOLD % 60} {marker}) &"
    output(line(hood, f"{script} sh -c 'while kill -0 $0; do sleep 0.05; done' $! {marker} &"))
    eventually(lambda: is_running(marker))
    hood.call("write_file", {"path": "go", "content": ""})
    eventually(lambda: not is_running(marker))


def test_a_full_scratch_space_can_be_emptied(supervisor):
    hood = supervisor(agent(sandbox={"scratch": "2MiB"}))
    assert line(hood, "head -c 8M /dev/zero > $TMPDIR/big").limit == "disk"
    assert output(line(hood, "sleep 0.2; rm $TMPDIR/big; echo ok")) == "ok\n"


@pytest.mark.parametrize("ending", ["reset", "close", "narrow", "forget"])
def test_nothing_outlives_the_end(workspace, log, marker, ending):
    hoods = [Supervisor(workspace, "agent", audit=log, approver=lambda _: True)]
    output(line(hoods[0], f"cd /usr; touch $TMPDIR/a; setsid sleep {marker} &"))
    eventually(lambda: is_running(marker))
    if ending == "forget":
        hoods[0]._recorder.close()
        hoods.clear()
        gc.collect()
        eventually(lambda: not is_running(marker))
        return
    with hoods[0] as hood:
        hood.set_mode("confirm") if ending == "narrow" else getattr(hood, ending)()
        assert not is_running(marker)
        if ending != "close":
            result = line(hood, "pwd; ! ls $TMPDIR/a")
            expected = (
                ("/usr\n", ["sandbox_restarted"])
                if ending == "narrow"
                else (f"{seen_workspace(hood)}\n", [])
            )
            assert (output(result), warned(result)) == expected


def test_a_wider_mode_ends_nothing(supervisor, marker):
    hood = supervisor(agent({"mode": "confirm"}), approver=lambda _: True)
    (job,) = line(hood, f"sleep {marker} &").jobs
    hood.set_mode("auto")
    output(line(hood, f"kill -0 {job.pid}"))


def test_a_call_that_waited_through_a_reset_does_not_run(supervisor, workspace):
    hood = supervisor(agent({"mode": "confirm"}), approver=lambda _: hood.reset() or True)
    assert line(hood, "touch ran").status == "sandbox_error"
    assert not (workspace / "ran").exists()


def test_nothing_outlives_a_killed_supervisor(workspace, log, marker):
    code = (
        "import sys, fumehood; hood = fumehood.Supervisor(sys.argv[1], 'agent', audit=sys.argv[2]);"
        f"hood.call('run_terminal', {{'cmd': 'setsid sleep {marker} &'}}); sys.stdin.read()"
    )
    with subprocess.Popen(
        [sys.executable, "-P", "-c", code, workspace, log], stdin=subprocess.PIPE
    ) as host:
        eventually(lambda: is_running(marker))
        host.kill()
    eventually(lambda: not is_running(marker))


def test_a_sandbox_that_died_is_replaced_and_the_model_is_told(hood, log):
    output(line(hood, "export A=1; touch $TMPDIR/a"))
    (entry,) = hood._stages.runner.sandboxes._entries.values()
    psutil.Process(entry.sandbox.pid).kill()
    eventually(entry.sandbox.why_ended)
    result = line(hood, "echo $A; ! ls $TMPDIR/a")
    assert (output(result), warned(result)) == ("1\n", ["sandbox_restarted"])
    assert "background jobs, temporary files" in result.text
    assert line(hood, "true").warnings == []
    assert [call["persistent"] for call in logged_calls(log)] == [True] * 3


def test_calls_leave_no_descriptors_behind(hood):
    def work():
        for _ in range(30):
            line(hood, "echo a; true &"), cell(hood, "1")
        return output(cell(hood, "import os; print(os.listdir('/dev/fd'))")).count(",")

    gc.collect()
    inside, ours = work(), psutil.Process().num_fds()
    assert work() == inside
    # The monitor's thread may have a file open just as they are counted.
    eventually(lambda: psutil.Process().num_fds() <= ours)


@pytest.mark.parametrize("option", ["dry_run", "keep_undo"])
def test_it_works_with_dry_runs_and_undo(supervisor, workspace, option):
    hood = supervisor("agent", **{option: True})
    assert cell(hood, "kept = 1; open('a', 'w').close()").persistent
    assert cell(hood, "kept").value == "1"
    assert (workspace / "a").exists() == (option == "keep_undo")


def test_the_flag(workspace):
    words = ("run", "--policy", "agent", "--workspace", workspace)
    proposals = "".join(
        f'{{"tool": "run_python", "arguments": {{"code": "{code}"}}}}\n' for code in ("a=6", "a*7")
    )
    assert '"42"' in cli(*words, "-", input=proposals).stdout
    assert "NameError" in cli(*words, "--no-persistent", "-", input=proposals).stdout


def test_explain_sees_each_call(supervisor, tmp_path):
    hood, outside = supervisor("agent", explain=True), write(tmp_path / "outside" / "a")
    cell(hood, "1")
    quiet = f"import contextlib\nwith contextlib.suppress(OSError): open('{outside}')"
    # One Python serves all the cells, and may act before it is known to have started.
    cells = [cell(hood, quiet) for _ in range(50)]
    for result in (line(hood, f"cat {outside} 2>/dev/null"), *cells):
        assert (str(outside), "observed") in [(each.target, each.source) for each in result.denials]
