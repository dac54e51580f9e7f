"""What a call changed, as the supervisor saw it before and after. The tool is not asked."""

import contextlib
import os
import stat
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from fumehood.executor.result import Alert, Effect
from fumehood.profiles.profile import Profile, outermost, within
from fumehood.workspace import nodes
from fumehood.workspace.index import Index
from fumehood.workspace.snapshot import Snapshot, differences, snapshot, snapshot_files

MAX_EFFECTS = 10_000
# A sparse file costs a tool nothing to make, and us its whole length to hash.
_LARGEST_HASHED_FILE = 256 << 20
_MAX_HASHED_BYTES = 1 << 30


def relative_names(root: str, paths: Sequence[str]) -> set[str]:
    inside = (path for path in paths if within(path, root))
    return {os.path.relpath(path, root).replace(os.sep, "/") for path in inside}


def look_at(profile: Profile, root: str) -> Snapshot:
    """All that a child with this profile could change beneath `root`."""
    if not profile.write:
        return snapshot_files(root, relative_names(root, [e.path for e in profile.write_files]))
    return snapshot(root, relative_names(root, [entry.path for entry in profile.hidden]))


def capped(effects: list[Effect]) -> tuple[list[Effect], list[Alert]]:
    if len(effects) <= MAX_EFFECTS:
        return effects, []
    message = f"the call changed {len(effects)} files; only {MAX_EFFECTS} are listed, losses first"
    kept = sorted(effects, key=lambda effect: effect.change == "created")[:MAX_EFFECTS]
    return kept, [Alert("effects_cut", None, message)]


class Watch(contextlib.ExitStack):
    def __init__(self, profile: Profile, index: Index) -> None:
        super().__init__()
        self._profile = profile
        # By root: a function that gives (before, after).
        self._roots: list[tuple[str, Callable[[], tuple[Snapshot, Snapshot]]]] = []
        for path in outermost(profile.write) or [profile.workspace]:
            if path == profile.workspace and profile.write:
                hidden = relative_names(path, [entry.path for entry in profile.hidden])
                self._roots.append((path, self.enter_context(index.recording(hidden))))
            elif os.path.isdir(path):
                self._add(path, partial(look_at, profile, path))
            else:  # A writable path that is one file.
                folder, name = os.path.split(path)
                self._add(folder, partial(snapshot_files, folder, [name]))

    def _add(self, root: str, look: Callable[[], Snapshot]) -> None:
        before = look()
        self._roots.append((root, lambda: (before, look())))

    def effects(self) -> tuple[list[Effect], list[Alert]]:
        effects, budget = [], _MAX_HASHED_BYTES
        for root, compare in self._roots:
            before, after = compare()
            for path in differences(before, after):
                old, new = (
                    None if stamp is None or stamp.is_folder else stamp
                    for stamp in (before.stamps.get(path), after.stamps.get(path))
                )
                digest = None
                largest = min(budget, _LARGEST_HASHED_FILE)
                if new and stat.S_ISREG(new.mode) and new.size <= largest:
                    budget -= new.size
                    with contextlib.suppress(OSError):
                        digest = nodes.sha256(root, path, largest)
                if old or new:
                    effects.append(Effect.of(self._shown(root, path), bool(old), bool(new), digest))
        return capped(effects)

    def _shown(self, root: str, path: str) -> str:
        workspace = self._profile.workspace
        if root == workspace:
            return path
        absolute = os.path.join(root, path)
        return (
            relative_names(workspace, [absolute]).pop() if within(absolute, workspace) else absolute
        )


class Writers:
    """Knows which of one supervisor's writing calls run at the same time."""

    def __init__(self) -> None:
        self._running: set[threading.Event] = set()
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def writing(self) -> Iterator[threading.Event]:
        """Yields an event that is set once another writer has been seen."""
        overlapped = threading.Event()
        with self._lock:
            self._running.add(overlapped)
            for each in self._running if len(self._running) > 1 else ():
                each.set()
        try:
            yield overlapped
        finally:
            with self._lock:
                self._running.remove(overlapped)
