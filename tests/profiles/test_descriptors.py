"""Many calls at once, in a process that may open few files."""

import subprocess
import sys

import pytest
from servers import Server, Web

HOST = """
import collections, resource, sys
from concurrent.futures import ThreadPoolExecutor
from fumehood import Supervisor

workspace, log, backend, hard, port = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_NOFILE, (256, int(hard)))
policy = {"sandbox": {"network": [f"localhost:{port}"]}} if port else "notes"
hoods = [Supervisor(workspace, policy, audit=log, backend=backend) for _ in range(3)]
line = "sleep 0.1" + f" && curl -sfZ --parallel-immediate localhost:{port}/[1-20]" * bool(port)

def call(number):
    result = hoods[number % 3].exec(["sh", "-c", line], timeout=100 + number % 4)
    return result.error or result.status

with ThreadPoolExecutor(48) as pool:
    print(dict(collections.Counter(pool.map(call, range(48)))))
"""


def statuses(*arguments):
    command = [sys.executable, "-P", "-c", HOST, *map(str, arguments)]
    return subprocess.check_output(command, text=True, timeout=240).strip()


@pytest.mark.parametrize(("backend", "hard"), [("auto", 256), ("auto", 1024), ("directory", 256)])
def test_calls_wait_for_descriptors(workspace, log, backend, hard):
    assert statuses(workspace, log, backend, hard, "") == "{'executed': 48}"


def test_connections_wait_too(workspace, log):
    with Server(Web) as server:
        assert statuses(workspace, log, "auto", 256, server.port) == "{'executed': 48}"
