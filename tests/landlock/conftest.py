import errno
import subprocess
import sys

import pytest

from fumehood.profiles.linux.inside import rulesets
from support import output, python

_TRY = """import ctypes, fcntl, os, resource, signal, socket, struct, sys, threading, time
libc = ctypes.CDLL(None, use_errno=True)
def check(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
try:
    exec(sys.argv[1])
except OSError as error:
    print(error.errno)
"""


@pytest.fixture(scope="session")
def backend():
    return "landlock"


@pytest.fixture(autouse=True, params=[2, 99], ids=["oldest", "newest"])
def abi(request, monkeypatch):
    """An older kernel is imitated by using only the rights that it has."""
    real = rulesets.kernel_abi()
    if real < rulesets.USABLE_ABI:
        pytest.skip("this kernel has no Landlock")
    if real <= request.param < 99:
        pytest.skip("the same as the newest")
    monkeypatch.setattr(rulesets, "kernel_abi", lambda: min(real, request.param))


@pytest.fixture
def attempt(workspace):
    """Runs statements in a supervisor's sandbox, or with None as the control. Gives the errno."""

    def run(hood, code):
        if hood:
            said = output(python(hood, _TRY, code))
        else:
            said = subprocess.check_output([sys.executable, "-c", _TRY, code], cwd=workspace)
        return errno.errorcode[int(said)] if said else None

    return run
