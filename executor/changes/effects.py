"""What a call changed, as the supervisor saw it before and after. The tool is not asked."""

import contextlib
import os
import stat
import threading
from collections.abc import Collection, Iterator, Sequence

from fumehood.executor.call import Call
from fumehood.executor.planning.guard_finder import GuardFinder
from fumehood.executor.result import Alert, Effect, Result
from fumehood.profiles.profile import Profile, outermost, within, within_any
from fumehood.workspace.paths import nodes
from fumehood.workspace.paths.nodes import Change

MAX_EFFECTS = 10_000
# A sparse file costs a tool nothing to make, and us its whole length to hash.
_LARGEST_HASHED_FILE = 256 << 20
_MAX_HASHED_BYTES = 1 << 30


def relative_names(root: str, paths: Sequence[str]) -> set[str]:
    inside = (path for path in paths if within(path, root))
    return {os.path.relpath(path, root).replace(os.sep, "/") for path in inside}


def effects_of(changes: Sequence[Change]) -> list[Effect]:
    effects = []
    for path, old, new in changes:
        existed, exists = (node is not None and node.kind != "folder" for node in (old, new))
        if existed or exists:
            digest = new.content if new and new.kind == "file" else None
            effects.append(Effect.of(path, existed, exists, digest))
    return effects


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
    if result.status != "executed":
        return
    for effect in result.effects or ():
        with contextlib.suppress(OSError):
            size = os.lstat(os.path.join(profile.workspace, effect.path)).st_size
            if size == profile.limits.file_size:
                message = f"{effect.path} is at the file-size limit, so it may have been cut short"
                yield Alert("limit_reached", effect.path, message)


class Baseline:
    """The places that a profile may write, as they stand when this is made."""

    def __init__(self, profile: Profile, guards: GuardFinder) -> None:
        self._workspace = profile.workspace
        self._writable = [*profile.write, *(entry.path for entry in profile.write_files)]
        trackers = [guards.tracker, *(guards.outside_trackers if profile.write else ())]
        self._has_outside = len(trackers) > 1
        roots = outermost(tracker.root for tracker in trackers)
        hidden = [entry.path for entry in profile.hidden if entry.is_folder]
        self._marks = [
            (tracker, tracker.mark(relative_names(tracker.root, hidden)))
            for tracker in trackers
            if tracker.root in roots
        ]

    def effects(self, known: Collection[str | None] = ()) -> list[Effect]:
        """The files that have changed since, apart from the `known` ones."""
        effects, budget = [], _MAX_HASHED_BYTES
        for tracker, mark in self._marks:
            for path, stamps in tracker.since(mark).items():
                old, new = (None if stamp is None or stamp.is_folder else stamp for stamp in stamps)
                # A file's other name may lie in a writable place outside.
                is_linked = old and new and old.inode == new.inode and new.links > 1
                is_reachable = is_linked and self._has_outside and tracker.folder == self._workspace
                shown = path if is_reachable else self._shown(tracker.folder, path)
                if not (old or new) or shown is None or shown in known:
                    continue
                digest, largest = None, min(budget, _LARGEST_HASHED_FILE)
                if new and stat.S_ISREG(new.mode) and new.size <= largest:
                    budget -= new.size
                    with contextlib.suppress(OSError):
                        digest = nodes.sha256(tracker.folder, path, largest)
                effects.append(Effect.of(shown, bool(old), bool(new), digest))
        return effects

    def _shown(self, folder: str, path: str) -> str | None:
        """Relative inside the workspace, and absolute outside. None where no tool could write."""
        absolute = os.path.normpath(os.path.join(folder, path))
        if not within_any(absolute, self._writable):
            return None
        if folder == self._workspace:
            return path
        return next(iter(relative_names(self._workspace, [absolute])), absolute)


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
            if len(self._running) > 1:
                for each in self._running:
                    each.set()
        try:
            yield
            if overlapped.is_set():
                message = "another writing call ran meanwhile, so some effects may be that call's"
                call.warn(Alert("overlapping_calls", None, message))
        finally:
            with self._lock:
                self._running.remove(overlapped)
