"""What the README and the first pages need, and what they must leave behind."""

import socket

from manual_reader import ROOT
from support import need

# The checks for every change run the real targets. Here make only confirms that each exists.
MAKE = f"""import shutil, subprocess, sys
make = shutil.which("make", path="/usr/bin:/bin")
sys.exit(subprocess.call([make, "-nC", {str(ROOT)!r}, *sys.argv[1:]], stdout=subprocess.DEVNULL))
"""
AGENT = "open('written-by-the-agent', 'w').close()"


def readme(reader):
    need("make")
    reader.stand_in("make", MAKE)
    reader.stand_in("claude", AGENT)
    yield
    made = {"written-by-the-agent", "ws/inside", "outside", "marks.csv"}
    assert {name for name in made if not (reader.folder / name).exists()} == {"outside"}


readme_zh = readme


def start_tutorial(reader):
    need("git", "curl")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        reader.replace("8765", str(spare.getsockname()[1]))
    reader.replace('cd "$(mktemp -d)"', "")
    yield
    assert (reader.folder / "report.html").exists()
    assert not (reader.folder / "notes.txt").exists()
