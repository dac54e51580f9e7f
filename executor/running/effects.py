"""What a call changed, as the supervisor saw it before and after. The tool is not asked."""

import contextlib
import os
import stat
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

from fumehood.executor.call import Call
from fumehood.executor.result import Alert, Effect, Result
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


def set_effects(call: Call, effects: list[Effect]) -> None:
    if len(effects) > MAX_EFFECTS:
        message = (
            f"the call changed {len(effects)} files; only {MAX_EFFECTS} are listed, losses first"
        )
        earlier = [each for each in call.result.warnings if each.code != "effects_cut"]
        call.update(warnings=[*earlier, Alert("effects_cut", None, message)])
        effects = sorted(effects, key=lambda effect: effect.change == "created")[:MAX_EFFECTS]
    call.update(effects=effects)


def files_at_the_limit(result: Result, profile: Profile) -> Iterator[Alert]:
    """A shell goes on after a command has reached the file-size limit, and may exit with 0."""
    for effect in result.effects or () if result.status == "executed" else ():
        with contextlib.suppress(OSError):
            size = os.lstat(os.path.join(profile.workspace, effect.path)).st_size
            if size == profile.limits.file_size:
                message = f"{effect.path} is at the file-size limit, so it may have been cut short"
                yield Alert("limit_reached", effect.path, message)


class Watch(contextlib.ExitStack):
    """Looks at the writable places as it is made, and again for its report."""

    def __init__(self, profile: Profile, index: Index) -> None:
        super().__init__()
        self._profile = profile
        # By root: a function that gives (before, after).
        self._roots: list[tuple[str, Callable[[], tuple[Snapshot, Snapshot]]]] = []
        for path in outermost(profile.write) or [profile.workspace]:
            if path == profile.workspace and profile.write:
                hidden = relative_names(path, [e.path for e in profile.hidden if e.is_folder])
                self._roots.append((path, self.enter_context(index.recording(hidden))))
            elif os.path.isdir(path):
                self._add(path, partial(look_at, profile, path))
            else:  # A writable path that is one file.
                folder, name = os.path.split(path)
                self._add(folder, partial(snapshot_files, folder, [name]))

    def _add(self, root: str, look: Callable[[], Snapshot]) -> None:
        before = look()
        self._roots.append((root, lambda: (before, look())))

    def report(self, call: Call) -> None:
        set_effects(call, self.effects())

    def effects(self, known: Collection[str | None] = ()) -> list[Effect]:
        effects, budget = [], _MAX_HASHED_BYTES
        for root, compare in self._roots:
            before, after = compare()
            for path in differences(before, after):
                if known and self._shown(root, path) in known:
                    continue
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
        return effects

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
    def writing(self, call: Call) -> Iterator[None]:
        overlapped = threading.Event()
        with self._lock:
            self._running.add(overlapped)
            for each in self._running if len(self._running) > 1 else ():
                each.set()
        try:
            yield
            if overlapped.is_set():
                message = "another writing call ran meanwhile, so some effects may be that call's"
                call.warn(Alert("overlapping_calls", None, message))
        finally:
            with self._lock:
                self._running.remove(overlapped)
