"""`run_python` in a persistent sandbox. tests/executor/test_run_python.py has what holds in any."""

import asyncio
import sys

import pytest

from support import agent, cell, eventually, is_running, line, output, seen_workspace, warned, write


def test_names_last_and_each_call_has_its_own_output(hood):
    first = cell(hood, "import os; x = 20; print('one'); os.system('echo two >&2');")
    second = cell(hood, "def f(n): return n + x\nf(22)")
    assert (first.stdout, first.stderr) == ("one\n", "two\n")
    assert (second.value, second.stdout, second.stderr, second.jobs) == ("42", "", "", [])


@pytest.mark.parametrize("code", ["1 / 0", "def (", "raise SystemExit(3)", "input()"])
def test_names_survive_an_error(hood, code):
    cell(hood, "x = 1")
    assert cell(hood, code).status == "failed"
    assert cell(hood, "x").value == "1"


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "import asyncio; await asyncio.sleep(60)",
        "import subprocess; subprocess.run(['sleep', '{}'])",
        "import os; os.system('sleep {}'); import time; time.sleep(60)",
    ],
)
def test_a_timeout_interrupts_and_the_names_survive(hood, marker, code):
    cell(hood, "x = 1")
    result = cell(hood, code.format(marker), timeout=0.5)
    assert (result.status, result.limit, is_running(marker)) == ("killed", "time", False)
    after = cell(hood, "x")
    assert (after.value, after.warnings) == ("1", [])


@pytest.mark.parametrize(
    "code",
    ["import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: pass", "import os; os._exit(3)"],
)
def test_when_python_is_lost_the_rest_stays_and_the_model_is_told(hood, marker, code):
    cell(hood, "x = 1")
    (job,) = line(hood, f"sleep {marker} &").jobs
    assert cell(hood, code, timeout=0.5).status in ("killed", "failed")
    after = cell(hood, "x")
    assert ("NameError" in after.error, warned(after)) == (True, ["sandbox_restarted"])
    output(line(hood, f"kill -0 {job.pid}"))


def test_the_folder_and_variables_are_shared_with_the_terminal(hood):
    cell(hood, "import os")
    line(hood, "cd /usr; export A=1")
    code = "seen = os.getcwd(), os.environ.pop('A'); os.chdir('/'); os.environ['B'] = '2'; seen"
    assert cell(hood, code).value == "('/usr', '1')"
    assert output(line(hood, "echo $PWD ${A-no} $B; unset B")) == "/ no 2\n"
    assert cell(hood, "'B' in os.environ").value == "False"


def test_code_does_not_run_in_the_wrong_folder(hood, workspace):
    line(hood, "mkdir sub; cd sub")
    (workspace / "sub").rmdir()
    assert "is gone" in cell(hood, "open('ran', 'w')").error
    assert not (workspace / "ran").exists()
    assert cell(hood, "import os; os.getcwd()").value == repr(seen_workspace(hood))


def test_a_process_that_the_code_leaves_is_a_job(hood, marker):
    (job,) = cell(hood, f"import subprocess; p = subprocess.Popen(['sleep', '{marker}'])").jobs
    cell(hood, "while True: pass", timeout=0.2)
    assert (is_running(marker), job.command) == (True, f"sleep {marker}")


def test_a_threads_later_output_is_kept(hood):
    code = """import os, threading, time
def later():
    while not os.path.exists(os.environ['TMPDIR'] + '/go'): time.sleep(0.01)
    print('late')
threading.Thread(target=later).start()"""
    cell(hood, code)
    eventually(lambda: "late" in line(hood, "touch $TMPDIR/go; cat ~/.jobs/python-*").stdout)


def test_awaited_objects_stay_on_one_loop(hood):
    cell(
        hood,
        "import asyncio; future = asyncio.Future(); await asyncio.sleep(0)",
    )
    assert (
        cell(hood, "future.get_loop().call_soon(future.set_result, 5); await future").value == "5"
    )


def test_calls_at_once_take_turns(hood):
    cell(hood, "import time; n = 0")
    step = {"code": "old = n; time.sleep(0.02); n = old + 1; n"}

    async def five():
        return await asyncio.gather(*(hood.acall("run_python", step) for _ in range(5)))

    assert sorted(each.value for each in asyncio.run(five())) == ["1", "2", "3", "4", "5"]


def test_a_new_environment_takes_over(hood, workspace):
    assert cell(hood, "import sys; sys.prefix").value == repr(sys.prefix)
    output(line(hood, f"{sys.executable} -m venv --without-pip .venv"))
    result = cell(hood, "import sys; sys.prefix")
    assert (result.value, warned(result)) == (
        repr(f"{seen_workspace(hood)}/.venv"),
        ["sandbox_restarted"],
    )


def test_cpu_time_is_counted_for_each_call(supervisor):
    hood = supervisor(agent(sandbox={"cpu": 2}))
    assert cell(hood, "1").value == "1"  # The first call pays for the start of Python too.
    spin = "import time; end = time.process_time() + 0.7\nwhile time.process_time() < end: pass"
    for _ in range(4):
        assert (result := cell(hood, spin)).status == "executed", result
    assert 0.6 < result.usage.cpu_seconds < 2
    assert cell(hood, "while True: pass", timeout=60).limit == "cpu"


def test_a_server_of_the_codes_answers_between_calls(hood):
    serve = "lambda reader, writer: (writer.write(b'hi'), writer.close())"
    cell(hood, f"import asyncio; s = await asyncio.start_server({serve}, '127.0.0.1', 8200)")
    assert output(line(hood, "cat < /dev/tcp/127.0.0.1/8200")) == "hi"


def test_a_folder_that_the_code_itself_removed_stops_the_next_call(hood):
    cell(hood, "import os, tempfile\nwith tempfile.TemporaryDirectory() as d: os.chdir(d)")
    assert "is gone" in cell(hood, "1").error


def test_an_import_after_an_edit_gets_the_new_code(hood, workspace):
    write(workspace / "shop/tariff.py", "price = 5")
    write(workspace / "till.py", "from shop import tariff\ntotal = 2 * tariff.price")
    code = "import till; till.total"
    assert [(r.value, r.stderr) for r in (cell(hood, code), cell(hood, code))] == [("10", "")] * 2
    write(workspace / "shop/tariff.py", "price = 7")
    result = cell(hood, code)
    assert (result.value, "shop.tariff" in result.text) == ("14", True)
    assert "till" in cell(hood, "open('till.py', 'w').write('total = 0')").stderr
    assert cell(hood, code).value == "0"


def test_the_codes_socket_timeout_does_not_end_python(hood):
    cell(hood, "import socket; socket.setdefaulttimeout(0); x = 1")
    assert [cell(hood, "x").value for _ in range(3)] == ["1"] * 3


def test_code_can_await_after_it_closed_the_loop(hood):
    cell(hood, "import asyncio; await asyncio.sleep(0); loop = asyncio.get_running_loop()")
    assert cell(hood, "loop.close(); loop.is_closed()").value == "True"
    assert cell(hood, "await asyncio.sleep(0, 1)").value == "1"
