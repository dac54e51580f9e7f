"""The folders in which private copies are kept between runs. A process locks the one it uses."""

import contextlib
import itertools
import marshal
import os
import time
from collections.abc import Iterator

from fumehood.workspace.paths.nodes import Stamp
from fumehood.workspace.publishing.folders import locked, remove_tree, short_digest
from fumehood.workspace.publishing.publisher import COPIES, OLDEST_SECONDS
from fumehood.workspace.views.sides import Base

_FORMAT = 1


@contextlib.contextmanager
def free_slot(store: str, workspace: str, settings: str) -> Iterator[str]:
    """Copies with other `settings` hide other files, so one never serves for another."""
    os.makedirs(store, 0o700, exist_ok=True)
    for number in itertools.count():
        name = f"{short_digest(workspace)}-{short_digest(settings)}-{number}"
        folder = os.path.join(store, COPIES, name)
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
    folder = os.path.join(store, COPIES)
    names = os.listdir(folder) if os.path.isdir(folder) else []
    prefix = short_digest(workspace) if workspace else ""
    return [os.path.join(folder, name) for name in names if name.startswith(prefix)]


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
