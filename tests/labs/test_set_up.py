"""What `make setup` asks of sudo. Stand-ins record each request, so nothing is installed."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import write

SCRIPT = Path(__file__).parents[2] / "scripts/system-packages.sh"
# It refuses -n unless it needs no password, and otherwise notes that it would have asked for one.
SUDO = """if [ "$1" = -n ]; then [ -n "$PASSWORDLESS" ] || exit 1; shift
else echo password >>"$NOTES"; fi
exec "$@"
"""


@pytest.mark.parametrize(
    ("user", "passwordless", "has_landlock", "installs", "notes"),
    [
        (1000, "", True, True, []),
        (1000, "yes", True, True, ["bubblewrap"]),
        (0, "", True, True, ["bubblewrap"]),
        (0, "", True, False, ["bubblewrap"]),
        (1000, "", False, True, ["password", "bubblewrap"]),
    ],
)
def test_no_password_is_asked_where_landlock_will_do(
    tmp_path, landlock, user, passwordless, has_landlock, installs, notes
):
    python = f'exec "{sys.executable}" "$@"'
    programs = {
        "id": f"echo {user}",
        "uname": "echo Linux",
        "true": ":",
        "ldconfig": "echo libseccomp.so.2",
        "sudo": SUDO,
        "apk": f'echo "$2" >>"$NOTES"; exit {int(not installs)}',
        "python": python if has_landlock else f'case "$2" in *ctypes*) exit 1;; esac; {python}',
    }
    for name, text in programs.items():
        write(Path(landlock, name), f"#!/bin/sh\n{text}\n").chmod(0o755)
    Path(landlock, "grep").symlink_to(shutil.which("grep"))
    noted = write(tmp_path / "notes", "")
    env = {"PATH": landlock, "NOTES": str(noted), "PASSWORDLESS": passwordless}
    subprocess.run(["sh", SCRIPT, "python"], env=env, check=True)
    assert noted.read_text().split() == notes
