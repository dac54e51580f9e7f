import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no store")

FORKING_HOST = """
import os, sys
from fumehood.workspace.publishing.folders import locked

with locked(sys.argv[1]):
    if os.fork() == 0:
        sys.exit()
    os.wait()
    try:
        with locked(sys.argv[1]):
            print("free")
    except OSError:
        print("taken")
with locked(sys.argv[1]):
    print("free")
"""


def test_fork_that_ends_leaves_its_parents_copy_locked(tmp_path):
    words = [sys.executable, "-P", "-c", FORKING_HOST, tmp_path]
    assert subprocess.check_output(words, text=True).split() == ["taken", "free"]
