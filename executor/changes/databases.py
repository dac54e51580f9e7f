"""Lets a tool that may only read open an SQLite database in WAL mode.

SQLite reads one only if its -wal and -shm files exist or can be made. It removes both when the
last program closes the database, so the tool is shown empty ones.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence

from fumehood.executor.call import Call
from fumehood.executor.changes.views import View
from fumehood.profiles.profile import Profile
from fumehood.workspace.paths import nodes
from fumehood.workspace.paths.location import relative_to

_MAX_DATABASES = 50


def databases_to_open(call: Call, profile: Profile, view: View) -> list[str]:
    """Those that need the two files, relative to the workspace."""
    if call.filesystem != "read" or call.is_builtin or profile.persistent:
        return []
    paths = [*(place.location.real for place in call.places.values()), *view.plan.guarded.databases]
    names = (relative_to(view.plan.profile.workspace, path) for path in paths[:_MAX_DATABASES])
    return [name for name in names if name and _is_closed_wal(view.path, name)]


@contextlib.contextmanager
def with_wal_files(profile: Profile, databases: Sequence[str]) -> Iterator[str]:
    """A folder, laid out like the workspace, that holds the two files for each database."""
    from fumehood.profiles.scratch import private_folder

    with private_folder(profile) as folder:
        for name in databases:
            path = os.path.join(folder, name)
            with contextlib.suppress(OSError):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                for ending in ("-wal", "-shm"):
                    os.close(os.open(path + ending, os.O_CREAT, 0o600))
        yield folder


def _is_closed_wal(workspace: str, name: str) -> bool:
    try:
        with nodes.open_file(workspace, name) as file:
            header = file.read(20)
    except OSError:
        return False
    is_wal = header.startswith(b"SQLite format 3\0") and header.endswith(b"\2\2")
    return is_wal and not os.path.lexists(os.path.join(workspace, f"{name}-shm"))
