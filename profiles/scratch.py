"""A job's private folders, on the host's disk, for backends that cannot mount their own."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from fumehood.profiles.job import SandboxError
from fumehood.profiles.profile import Profile, within_any
from fumehood.profiles.programs import system_program

# An empty file is not free, and counting it bounds the walk.
_BYTES_PER_ENTRY = 1024
_DARWIN_USER_TEMP_DIR = 65537


class Scratch(NamedTuple):
    home: str
    tmp: str
    # The working folder of a tool that is not granted the workspace.
    empty: str
    # On macOS, `mktemp` and Apple's libraries ask the system for this one, and ignore TMPDIR.
    system_tmp: str

    @classmethod
    def under(cls, root: str) -> "Scratch":
        return cls(*(os.path.join(root, name) for name in cls._fields))

    @property
    def variables(self) -> dict[str, str]:
        found = {"HOME": self.home, "TMPDIR": self.tmp}
        if sys.platform == "darwin":
            found["DIRHELPER_USER_DIR_SUFFIX"] = os.path.basename(self.system_tmp)
            found["TMPPREFIX"] = os.path.join(self.tmp, "zsh")  # For zsh's here-documents.
        return found

    def used(self, enough: float) -> int:
        """In bytes. The count stops once it has passed `enough`."""
        used, pending = 0, list(self)
        while pending:
            with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
                for entry in entries:
                    used += _BYTES_PER_ENTRY + entry.stat(follow_symlinks=False).st_blocks * 512
                    if used > enough:
                        return used
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
        return used


@contextlib.contextmanager
def private_scratch(profile: Profile) -> Iterator[Scratch]:
    with private_folder(profile) as root, contextlib.ExitStack() as cleanup:
        scratch = Scratch.under(root)
        try:
            if sys.platform == "darwin":
                parent = os.path.realpath(os.confstr(_DARWIN_USER_TEMP_DIR) or "/tmp")
                name = f"fumehood-{os.urandom(8).hex()}"
                scratch = scratch._replace(system_tmp=os.path.join(parent, name))
                cleanup.callback(remove_tree, scratch.system_tmp)
            for folder in scratch:
                os.mkdir(folder, 0o700)
        except OSError as error:
            raise SandboxError(f"the private folders could not be made: {error}") from error
        yield scratch


@contextlib.contextmanager
def private_folder(profile: Profile) -> Iterator[str]:
    """A new folder, clear of the workspace and of wherever another child may write."""
    # The usual folder on macOS is so deep that a socket's path in it would pass 104 bytes.
    first = "/tmp" if sys.platform == "darwin" else tempfile.gettempdir()
    for parent in map(os.path.realpath, (first, tempfile.gettempdir(), "/tmp", "/var/tmp")):
        if not within_any(parent, (profile.workspace, *profile.untrusted)):
            with contextlib.suppress(OSError):
                root = tempfile.mkdtemp(prefix="fumehood-", dir=parent)
                break
    else:
        raise SandboxError("there is no temporary folder outside the writable paths; set TMPDIR")
    try:
        yield root
    finally:
        remove_tree(root)


def remove_tree(root: str) -> None:
    """Remove a folder that tools have written, whatever its modes and depth. It follows no link."""
    try:
        shutil.rmtree(root)
    except (OSError, RecursionError):
        # The child locked a folder or nested them deeply. Neither program follows a link inside.
        for name, *options in (("chmod", "-R", "u+rwx"), ("rm", "-rf")):
            command = [system_program(name), *options]
            with contextlib.suppress(OSError):
                subprocess.run([*command, root], env={}, stderr=subprocess.DEVNULL, check=False)
