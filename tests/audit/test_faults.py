import random
import subprocess
import sys
import time

import pytest

from fumehood.audit.reading import verify_file
from support import FUMEHOOD, listing, logged_calls, need


def host(workspace, log, backend, code):
    start = "from fumehood.executor import Supervisor\n"
    start += f"hood = Supervisor({str(workspace)!r}, audit={str(log)!r}, backend={backend!r})\n"
    return subprocess.Popen([sys.executable, "-c", start + code], stdout=subprocess.PIPE, text=True)


def test_no_started_call_lacks_its_intent_after_kills(workspace, log, backend):
    moments = random.Random(0)
    for round_ in range(4):
        line = f"echo; touch {round_}; sleep 20"
        code = f"hood.exec(['sh', '-c', {line!r}], stream=True)"
        with host(workspace, log, backend, code) as victim:
            assert victim.stdout.readline()
            time.sleep(moments.uniform(0, 0.05))
            victim.kill()
    assert [call["status"] for call in logged_calls(log)] == ["interrupted"] * 4
    assert verify_file(str(log)).problem is None


def test_full_disk_refuses_the_call_and_recovers(workspace, log, backend):
    code = """
import resource
hood.exec(["touch", "before"])
usual = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (1024, usual[1]))
print(hood.exec(["touch", "during"]).error)
resource.setrlimit(resource.RLIMIT_FSIZE, usual)
hood.exec(["touch", "after"])
"""
    assert "cannot use the audit log" in host(workspace, log, backend, code).communicate()[0]
    assert (listing(workspace), verify_file(str(log)).problem) == (["after", "before"], None)


@pytest.mark.bubblewrap("it makes the read-only disk")
def test_read_only_disk_refuses_the_call_and_can_still_be_verified(hood, workspace, log):
    need("bwrap")
    hood.call("nope")
    hood.close()

    def read_only(*words):
        mounts = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", log.parent, log.parent]
        return subprocess.run([*mounts, FUMEHOOD, *words], capture_output=True, text=True, input="")

    refused = read_only("exec", "--workspace", workspace, "--audit", log, "--", "touch", "a")
    assert (refused.returncode, listing(workspace)) == (125, [])
    assert "cannot use the audit log" in refused.stderr
    assert read_only("audit", "verify", "--audit", log).stdout == "intact: 1 record\n"


def test_a_program_ends_even_if_a_sync_is_under_way(workspace, log, backend):
    code = """
import threading, time
from fumehood.audit import syncing

# With globals of its own, or its frame would keep the supervisor from being collected.
disk = {"began": threading.Event(), "ident": threading.get_ident, "sleep": time.sleep}
exec(f"def sync(_): ident() == {threading.get_ident()} or began.set() or sleep(600)", disk)
syncing._sync = disk["sync"]
hood.call("calc", {"expression": "1"})
disk["began"].wait()
"""
    with host(workspace, log, backend, code) as program:
        try:
            assert program.wait(60) == 0
        finally:
            program.kill()
    assert len(logged_calls(log)) == 1
