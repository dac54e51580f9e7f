"""Stands in for git where the sandbox shows a repository, but only one folder of its files.

Git would take the other files for deleted. So it gets a copy of the index in which they are
marked as not checked out, and its changes go back without those marks.
"""

import os
import shutil
import subprocess
import sys
import tempfile

_VALUED_OPTIONS = ("-c", "-C", "--config-env", "--git-dir", "--namespace", "--work-tree")
# These make other repositories or work trees, which must not inherit this one's index.
_LEFT_ALONE = ("clone", "config", "init", "log", "rev-parse", "show", "submodule", "worktree")


def main() -> None:
    git, top, shown, *words = sys.argv[1:]

    def ask(*question: str, given: bytes = b"") -> bytes:
        return subprocess.run([git, *question], input=given, capture_output=True).stdout

    os.environ["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"  # The workspace is a mount of its own.
    at = 0
    while at < len(words) and words[at].startswith("-"):
        at += 1 + (words[at] in _VALUED_OPTIONS)
    index = os.path.join(top, ".git", "index")
    if (
        "GIT_INDEX_FILE" in os.environ
        or set(words[at : at + 1]) <= set(_LEFT_ALONE)
        or not os.path.exists(index)
        or os.fsdecode(ask(*words[:at], "rev-parse", "--show-toplevel")) != f"{top}\n"
    ):
        os.execv(git, [git, *words])
    with tempfile.TemporaryDirectory() as folder:
        # The copy keeps its time, from which git knows whether to believe the times of files.
        os.environ["GIT_INDEX_FILE"] = copy = shutil.copy2(index, folder)
        original = _identity(index)
        listed = ask("-C", top, "ls-files", "-tz", f":(exclude,literal){shown[len(top) + 1 :]}")
        absent = [entry[2:] for entry in listed.split(b"\0") if entry.startswith(b"H ")]

        def mark(option: str, paths: list[bytes]) -> None:
            ask("-C", top, "update-index", option, "-z", "--stdin", given=b"\0".join(paths))

        mark("--skip-worktree", absent)
        before = ask("-C", top, "ls-files", "-sz")
        status = subprocess.call([git, *words])
        after = ask("-C", top, "ls-files", "-sz")
        if after != before:
            kept = {entry.partition(b"\t")[2] for entry in after.split(b"\0")}
            mark("--no-skip-worktree", [path for path in absent if path in kept])
            status = _put_back(copy, index, original) or status
            status = _check_outside(before, after, os.fsencode(shown[len(top) + 1 :])) or status
    sys.exit(status)


def _put_back(copy: str, index: str, original: tuple[int, int]) -> int:
    try:
        with open(f"{index}.lock", "xb") as lock, open(copy, "rb") as source:
            shutil.copyfileobj(source, lock)
        if _identity(index) != original:
            os.unlink(lock.name)
            raise OSError("another git changed the index meanwhile; run the command again")
        os.rename(lock.name, index)
    except OSError as error:
        print(f"fatal: the index was not written: {error}", file=sys.stderr)
        return 128
    return 0


def _check_outside(before: bytes, after: bytes, shown: bytes) -> int:
    changed = {line.partition(b"\t")[2] for line in {*before.split(b"\0")} ^ {*after.split(b"\0")}}
    if outside := sorted(path for path in changed if path and not path.startswith(shown + b"/")):
        name = os.fsdecode(outside[0])
        print(
            f"error: {name} changed in the index, but lies outside the workspace", file=sys.stderr
        )
    return int(bool(outside))


def _identity(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_mtime_ns
