"""A tiny image as a folder, made of this machine's own programs, and policies that use it."""

import shutil
import subprocess

import pytest

from fumehood.profiles.linux import ids
from support import write

PROGRAMS = "sh cat chmod chown dd env id ln ls mkdir mv rm sleep stat touch true"
needs_users = pytest.mark.skipif(not ids.subordinate_ids(), reason="needs subordinate ids")


def make_image(folder, programs=PROGRAMS):
    """It has no bash and no Python."""
    found = {f"bin/{name}": shutil.which(name) for name in programs.split()}
    listed = subprocess.run(["ldd", *found.values()], capture_output=True, text=True).stdout
    found |= {word[1:]: word for word in listed.split() if word[0] == "/" and ".so" in word}
    for name, path in found.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / name)
    write(folder / "etc/passwd", "root:x:0:0::/root:/bin/sh\nann:x:1000:1000::/tmp:/bin/sh\n")
    write(folder / "etc/group", "root:x:0:\nann:x:1000:\nstaff:x:50:ann\n")
    write(folder / "etc/name", "tiny\n")
    write(folder / "opt/folder/old", "old\n")
    for name, mode in (("root", 0o700), ("tmp", 0o1777)):
        (folder / name).mkdir()
        (folder / name).chmod(mode)
    return folder


def families(log):
    return sorted(log.parent.glob("*.undo/copies/*-family-*"))
