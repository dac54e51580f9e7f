"""The folders in which private copies are kept between runs. A process locks the one it uses."""

import contextlib
import itertools
import marshal
import os
import stat
import sys
import time
from collections.abc import Iterator

from fumehood.workspace.paths.nodes import Stamp
from fumehood.workspace.publishing.folders import locked, remove_tree, short_digest
from fumehood.workspace.publishing.publisher import COPIES, OLDEST_SECONDS
from fumehood.workspace.views.sides import Base

_FORMAT = 1


def spare_folder(store: str) -> str | None:
    """Where the copies that tools see go, if the store's path has a space, as it has on macOS.

    A space would break a `#!` line, and every path that a script does not quote.
    """
    if " " not in store or sys.platform == "win32":
        return None
    name, state = short_digest(store), os.path.realpath(os.path.expanduser("~/.local/state"))
    if " " in state or not os.path.isdir(os.path.expanduser("~")):
        return os.path.join(os.path.realpath("/var/tmp"), f"fumehood-{os.getuid()}-{name}")
    return os.path.join(state, "fumehood", f"{COPIES}-{name}")


def _is_ours(folder: str) -> bool:
    """Anyone can take a name in /var/tmp."""
    with contextlib.suppress(OSError):
        status = os.lstat(folder)
        return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
    return False


@contextlib.contextmanager
def free_slot(store: str, workspace: str, settings: str, *, is_seen: bool = False) -> Iterator[str]:
    """Copies with other `settings` hide other files, so one never serves for another.

    `is_seen`: tools see the copy at its own path.
    """
    os.makedirs(store, 0o700, exist_ok=True)
    spare = spare_folder(store) if is_seen else None
    if spare:
        os.makedirs(spare, 0o700, exist_ok=True)
        if not _is_ours(spare):
            raise OSError(f"{spare} is not a folder that this user owns")
    for number in itertools.count():
        name = f"{short_digest(workspace)}-{short_digest(settings)}-{number}"
        folder = os.path.join(spare or os.path.join(store, COPIES), name)
        os.makedirs(folder, 0o700, exist_ok=True)
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(locked(folder))
            except OSError:
                if number < 1000:
                    continue
                raise
            os.utime(folder)
            remove_unused(store, None, OLDEST_SECONDS)
            yield folder
            return


def slots_of(store: str, workspace: str | None) -> list[str]:
    spare = spare_folder(store)
    folders = [os.path.join(store, COPIES), *([spare] if spare and _is_ours(spare) else [])]
    prefix = short_digest(workspace) if workspace else ""
    found = [(each, name) for each in filter(os.path.isdir, folders) for name in os.listdir(each)]
    return [os.path.join(folder, name) for folder, name in found if name.startswith(prefix)]


def workspace_of(slot: str) -> str:
    link = os.path.join(slot, "workspace")
    return os.readlink(link) if os.path.islink(link) else ""


def remove_unused(store: str, workspace: str | None, seconds: float) -> None:
    """Removes the copies that nobody has opened for so long, and those of folders that are gone."""
    for slot in slots_of(store, workspace):
        with contextlib.suppress(OSError):
            is_old = time.time() - os.stat(slot).st_mtime >= seconds
            link = os.path.join(slot, "workspace")
            if is_old or (os.path.islink(link) and not os.path.exists(link)):
                with locked(slot):
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(os.path.join(slot, "bases"))  # It must not outlive the tree.
                    remove_tree(slot)


def load_bases(slot: str) -> dict[str, Base] | None:
    """None if they cannot be read, and the copy is then made anew. No tool can write this file."""
    try:
        with open(os.path.join(slot, "bases"), "rb") as file:
            version, rows = marshal.loads(file.read())
    except (OSError, ValueError, EOFError, TypeError):
        return None
    if version != _FORMAT:
        return None
    new = tuple.__new__  # The constructors would take most of the time.
    return {
        path: new(Base, (owner and new(Stamp, owner), copy and new(Stamp, copy), state))
        for path, owner, copy, state in rows
    }


def save_bases(slot: str, bases: dict[str, Base]) -> None:
    rows = [(p, a and tuple(a), b and tuple(b), state) for p, (a, b, state) in bases.items()]
    path = os.path.join(slot, "bases")
    with open(f"{path}.draft", "wb") as file:
        file.write(marshal.dumps((_FORMAT, rows)))
    os.rename(f"{path}.draft", path)
