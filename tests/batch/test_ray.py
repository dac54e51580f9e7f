"""Ray probes outside addresses, so its tests run in a network namespace with loopback alone."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from support import cli, write

# The PID namespace ends whatever Ray leaves running. Bubblewrap's own /proc would be masked.
OFFLINE = """unshare --map-current-user --pid --mount-proc --kill-child
    bwrap --dev-bind / / --unshare-net"""


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray has no build for this Python")
def test_on_real_clusters():
    tests = [sys.executable, "-P", "-m", "pytest", "-q", Path(__file__).with_name("on_ray.py")]
    done = subprocess.run([*OFFLINE.split(), *tests], capture_output=True, text=True, timeout=1500)
    assert done.returncode == 0, done.stdout + done.stderr


def test_without_the_extra_the_error_names_it(jobs_file, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(write(tmp_path / "ray.py", "raise ImportError").parent))
    done = cli("batch", jobs_file(), "--output", tmp_path / "out", "--ray", "local")
    assert (done.returncode, "fumehood[ray]" in done.stderr) == (2, True)
