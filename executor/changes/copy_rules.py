"""Decides which calls work in the private copy, and which in the workspace itself."""

import os
from collections import Counter

from fumehood.executor.call import Call
from fumehood.executor.changes.effects import relative_names
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.planning.call_plans import CallPlans
from fumehood.executor.planning.guard_finder import Guarded
from fumehood.executor.policy.document import Document
from fumehood.profiles.profile import outermost, within, within_any
from fumehood.workspace.guards import git
from fumehood.workspace.paths.patterns import folders_above
from fumehood.workspace.publishing.held import HeldFiles
from fumehood.workspace.tracking.survey import real_paths_within


class CopyRules:
    def __init__(
        self,
        plans: CallPlans,
        document: Document,
        store: str,
        *,
        keep_undo: bool,
        in_place: bool,
        is_private: bool = False,
    ) -> None:
        """`keep_undo`: the host has asked for it by name. `in_place`: no call may use a copy.

        `is_private`: no other user of the host can reach the workspace, as with `in_place`.
        """
        self.root = plans.root
        self._planner, self._backend = plans.planner, plans.backend
        self._host = host = plans.planner.host
        self._held = HeldFiles(store, host.workspace)
        self.keeps_history = keep_undo or document.session.keep_undo is not False
        self._is_demanded = keep_undo or document.sandbox.disk is not None
        # A tool in an image may make files that must never stand in the owner's own folder.
        self._is_demanded |= bool(self.root) and not is_private
        self._covers_host = bool(document.session.keep_undo)
        self._latest: tuple[Guarded, bool] | None = None

        # The host's own code and `read` grants are never copied, so that no tool can change what
        # a later sandbox runs.
        read_only = real_paths_within([*host.trusted, *host.read], [host.workspace])
        read_only = [each for each in read_only if each != host.workspace or each in host.trusted]
        # Without mounts, tools see the copy at its own path, and nothing of the workspace itself.
        self.moves_workspace = not self._backend.has_mounts
        # The paths in the workspace that a sandbox shows from the workspace itself.
        self.shared = [] if self.moves_workspace else outermost([*read_only, *host.live])
        is_all_shared = host.workspace in (*self.shared, *host.live)
        self._is_possible = not (in_place or is_all_shared)
        self._is_possible &= self._backend.enforcement.level == "kernel"
        self.is_default = self._is_possible and not document.sandbox.disposable
        if self._is_possible and self.moves_workspace and host.live:
            raise ConfigurationError(
                f"sandbox.live: the {self._backend.enforcement.backend} backend has no mounts, so "
                f"it cannot show {host.live[0]} inside the private copy; move that folder out of "
                "the workspace and grant it with sandbox.write, or use bubblewrap"
            )
        if document.sandbox.disk is not None and not (self._is_possible or self.root):
            raise ConfigurationError(
                "sandbox.disk needs a private copy, and there is none in a batch, in "
                "directory-only mode or when the whole workspace is live; remove it"
            )

    @property
    def live_places(self) -> tuple[str, ...]:
        """Where a persistent sandbox writes the host's own files."""
        writable = self._host.writable
        if not (self.is_default or self._is_demanded):
            return writable
        outside = (path for path in writable if not within(path, self._host.workspace))
        return (*outside, *(path for path in writable if within_any(path, self.shared)))

    @property
    def moves_the_terminal(self) -> bool:
        """Whether a model's command line sees the workspace at the copy's own path."""
        uses_copy = self._is_possible and (self.is_default or self._is_demanded)
        return self.moves_workspace and uses_copy

    def uses_copy(self, call: Call) -> bool:
        """Raises SandboxError if the workspace cannot be guarded."""
        if call.filesystem == "none" or not self._is_possible:
            return False
        writes, goes_on = call.filesystem != "read", call.persistent or call.is_server
        if (writes or goes_on) and (self._is_demanded or call.result.dry_run or call.is_reviewed):
            return True
        if self.is_default and (goes_on or call.is_served or self._covers_host):
            return True
        if self.is_default and writes and (call.origin == "model" or self._guards_fall_short()):
            return True
        if self.needs_copy_for_guards(call.filesystem):
            return True
        return any(each.reason == "held" for each in self._held.all())

    def is_read_only(self, relative: str) -> bool:
        return self._host.is_protected(os.path.join(self._host.workspace, relative))

    def is_held(self, path: str) -> bool:
        waiting = (each.change for each in self._held.all() if each.reason == "held")
        return any(change.path == path and change.new for change in waiting)

    def cover_everything(self) -> None:
        """From now on the host's own commands can be undone too. Raises ConfigurationError."""
        if not self.keeps_history:
            raise ConfigurationError("a snapshot needs the history; remove keep_undo = false")
        if not self.is_default:
            self.require_whole_cover()
        self._is_demanded = True

    def require_whole_cover(self) -> None:
        """Raises ConfigurationError unless every write of a tool lands in the copy."""
        host, what = self._host, "a dry run, a review or an undo"
        if self._backend.enforcement.level != "kernel":
            raise ConfigurationError(
                f"directory-only mode cannot support {what}, because a tool can write anywhere; "
                "use a sandbox, or work on a copy"
            )
        if host.live or not self._is_possible:
            path = (*host.live, host.workspace)[0]
            raise ConfigurationError(
                f"{what} cannot cover {path}, which is live; remove it from `live`"
            )
        for path in host.write:
            is_inside = within(path, host.workspace) and not within_any(path, self.shared)
            if not is_inside or host.workspace not in host.writable:
                raise ConfigurationError(
                    f"{what} can cover only the workspace as a whole, but {path} is a separate "
                    "write path; remove that write path"
                )

    def needs_copy_for_guards(self, filesystem: str) -> bool:
        """Whether the workspace has a guard that Landlock's rules cannot give to such a call."""
        if self._backend.can_guard_writable or not self._is_possible:
            return False
        profile = self._planner.plan("read" if filesystem == "read" else "write")[0]
        guards = [
            e for e in (*profile.hidden, *profile.protected) if within(e.path, profile.workspace)
        ]
        if filesystem == "read":  # Listing the workspace would list a hidden folder too.
            return any(entry.is_folder for entry in guards)
        return any(entry.is_folder or within_any(entry.path, profile.write) for entry in guards)

    def _guards_fall_short(self) -> bool:
        guarded = self._planner.plan("write")[1]
        latest = self._latest
        if latest is None or latest[0] is not guarded:
            latest = guarded, self._git_tracks_a_guard(guarded) or self._has_outside_links(guarded)
            self._latest = latest
        return latest[1]

    def _git_tracks_a_guard(self, guarded: Guarded) -> bool:
        """A checkout would then stop halfway, at the file that it cannot replace."""
        workspace = self._host.workspace
        paths = [p for p in (*guarded.hidden, *guarded.protected) if not within_any(p, self.shared)]
        names = [name for name in relative_names(workspace, paths) if ".git" not in name.split("/")]
        if not names:
            return False
        index = git.read_regular(os.path.join(workspace, ".git", "index"), git.LARGEST_INDEX)
        # Version 4 does not spell its paths out.
        return index[4:8] == b"\0\0\0\4" or any(os.fsencode(name) in index for name in names)

    def _has_outside_links(self, guarded: Guarded) -> bool:
        """Whether a writable file has a hard link elsewhere, which a write would change too."""
        workspace, tracker = self._host.workspace, self._planner.guards.tracker
        folders = relative_names(workspace, [*filter(os.path.isdir, guarded.hidden)])
        linked = tracker.linked_files(folders)
        closed = relative_names(workspace, [*guarded.hidden, *guarded.protected, *self.shared])
        names = Counter(stamp.inode for stamp in linked.values())
        return any(
            names[stamp.inode] < stamp.links and closed.isdisjoint([path, *folders_above(path)])
            for path, stamp in linked.items()
        )
