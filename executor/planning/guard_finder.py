"""Applies the `Guard` to the files as they are now: what to hide from a call, what to protect from
it, and what to look at after it.

All of it is worked out from places that children write, so it only ever takes access away.
"""

import contextlib
import glob
import os
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fumehood.executor.call import Place
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.planning.host_paths import HostPaths
from fumehood.executor.planning.secret_exemptions import AskGit, SecretExemptions
from fumehood.executor.policy.document import SandboxSettings
from fumehood.executor.result import Alert
from fumehood.profiles.job import SandboxError
from fumehood.profiles.profile import outermost, within, within_any
from fumehood.profiles.programs import UntrustedLinkError, resolve
from fumehood.workspace.guards import git
from fumehood.workspace.guards.guard import Guard, OutsideGuard
from fumehood.workspace.paths.location import locate, relative_to
from fumehood.workspace.paths.spelling import real_path
from fumehood.workspace.tracking.survey import (
    Survey,
    fingerprints,
    locked_folders_above,
    other_names,
    real_paths_within,
)
from fumehood.workspace.tracking.tracker import Tracker

MAX_GUARDED_PATHS = 1000
# Each folder above a guard costs a mount, so a deeper guard is widened to its folder at this depth.
_DEEPEST_GUARD = 32
_MAX_ALERTS = 100
# No notice tells of a new file outside the workspace, so guards are found again after this long.
_FRESH_SECONDS = 1


class _Freshness(NamedTuple):
    """What guards were found from. While all of it stands, they need not be found again."""

    # The tracker's version. None for a child that sees nothing of the workspace.
    version: int | None
    # The files that matter and that the tracker may not cover, and how they stood.
    paths: list[str]
    fingerprints: dict[str, tuple[int, ...]]
    expires: float
    # Whether only a new finding of the survey could call for a guard in the workspace.
    is_bare: bool


class Guarded(NamedTuple):
    """The guards of one call, as absolute paths."""

    hidden: list[str]
    protected: list[str]
    # The links through which a hidden name leads to its file.
    links: list[str]
    sockets: list[str]
    databases: list[str]
    # What the host runs or trusts in the writable places, whether it exists or not.
    trusted: list[str]
    # How that stood before the call.
    watched: dict[str, tuple[int, ...]]
    # None if they must be found again for each call.
    freshness: _Freshness | None


class GuardFinder:
    """Finds the guarded paths of one workspace, and has a tracker for each writable place."""

    def __init__(
        self, host: HostPaths, sandbox: SandboxSettings, environment: Mapping[str, str]
    ) -> None:
        self._host, workspace = host, host.workspace
        spellings = (workspace, host.given_workspace)
        self.guard = Guard(sandbox.hide, spellings, disposable=bool(sandbox.disposable))
        self.hiding_settings = sandbox.hide, bool(sandbox.disposable)
        self._is_disposable = bool(sandbox.disposable)
        self._absolute_patterns = self.guard.rules.absolute
        self._git_configs = git.user_configs(environment)
        self._exemptions = SecretExemptions(workspace, self.guard)
        outside = outermost(path for path in host.write if not within(path, workspace))
        self.tracker = Tracker(workspace, self.guard, has_outside_names=bool(outside))
        self.outside_trackers = [Tracker(path, OutsideGuard(), may_watch=False) for path in outside]
        for path in host.write:
            if within(path, workspace) and (self.look(path).hidden or self.look(path).protected):
                raise ConfigurationError(
                    f"write path {path} is hidden or protected, so it cannot be granted; "
                    "leave it out"
                )

    def look(self, path: str) -> Place:
        """What the checks need to know about a path from a model."""
        workspace = self._host.workspace
        location = locate(workspace, path)
        if location.relative is None or location.relative == ".":
            return Place(location)
        spelled = os.path.normpath(os.path.join(workspace, path))
        names = {location.relative, _as_spelled(spelled, workspace)}
        return Place(
            location,
            hidden=any(self._is_hidden(name, location.kind == "folder") for name in names),
            protected=any(map(self.guard.controls_git, names))
            or self._host.is_protected(location.real),
        )

    def find(self, read: tuple[str, ...], write: Sequence[str], ask_git: AskGit | None) -> Guarded:
        """For a child that sees `read` and writes `write`. Raises SandboxError."""
        host, workspace = self._host, self._host.workspace
        inside = [path for path in (workspace, *host.read) if within(path, workspace)]
        shown = [path for path in inside if path in read]
        version = self.tracker.version() if shown else None
        found = self._survey(write) if shown else Survey()
        if workspace in found.opaque:
            raise SandboxError(f"the workspace {workspace} cannot be listed; check its permissions")
        by_default = filter(self.is_hidden_by_default, found.hidden)
        names = set(found.hidden) - self._exemptions.exempt(by_default, ask_git)
        # The survey's paths are not checked again: a tool could lock a folder just as we looked.
        targets = real_paths_within(names & found.links, host.untrusted)
        hidden = [*(names - found.links), *found.opaque, *targets]
        hidden = [path for path in hidden if within_any(path, shown) or not within(path, workspace)]
        hidden += filter(os.path.exists, _visible(host.audit_files, read))
        hidden += self._hidden_outside()
        trusted = self._trusted(found) if write else []
        protected = real_paths_within([*trusted, *host.read], write)
        if shown:
            hidden += other_names(workspace, hidden)
            protected += other_names(workspace, protected)
        hidden, protected = self._fewest(hidden, protected)
        links = _links_to(names, hidden, write)
        obeyed = [*map(os.path.normpath, (*trusted, *links, *self._startup_files(found)))]
        watched = fingerprints([*trusted, *links, *self._startup_files(found)] if write else ())
        freshness = None
        is_all_tracked = all(within(path, workspace) for path in write)
        is_all_tracked &= version is not None or not (shown or write)
        if is_all_tracked and not self._absolute_patterns:
            outside = [path for path in trusted if not within(path, workspace)]
            outside += git.places_above(workspace) if shown else ()
            outside += _visible(host.audit_files, read)
            paths = [*dict.fromkeys([*outside, *found.hidden, *watched])]
            seen = fingerprints(path for path in paths if path not in watched) | watched
            named = [*trusted, *host.read, *host.audit_files]
            is_bare = self._is_disposable and _is_blank(found) and not (hidden or protected)
            is_bare = is_bare and not any(within(path, workspace) for path in named)
            freshness = _Freshness(version, paths, seen, time.monotonic() + _FRESH_SECONDS, is_bare)
        databases = sorted(found.databases)
        # A `read` grant is not run, and a `write` grant inside it must work as usual.
        obeyed += [path for path in protected if path not in host.read]
        return Guarded(
            hidden, protected, links, found.sockets, databases, obeyed, watched, freshness
        )

    def is_current(self, guarded: Guarded) -> bool:
        """Whether `find` would give the same again."""
        freshness = guarded.freshness
        return (
            freshness is not None
            and time.monotonic() < freshness.expires
            and (
                self.is_quiet_since(guarded)
                or (freshness.is_bare and _is_blank(self.tracker.survey()))
            )
            and fingerprints(freshness.paths) == freshness.fingerprints
        )

    def is_quiet_since(self, guarded: Guarded) -> bool:
        """Whether the kernel has reported no change in the workspace, and would have."""
        freshness = guarded.freshness
        return freshness is not None and freshness.version in (None, self.tracker.version())

    def alerts(
        self,
        before: Guarded,
        write: Sequence[str],
        held: Sequence[str],
        when: str = "during the call",
    ) -> list[Alert]:
        """What changed among the things that the host runs or trusts, outside the `held` guards.

        A path that does not exist cannot be mounted over without creating it, so a new one cannot
        be prevented. In directory-only mode no change can.
        """
        is_quiet = self.is_quiet_since(before) and fingerprints(before.watched) == before.watched
        if is_quiet or not write:
            return []
        found = self._survey(write)
        opaque = {path for path in found.opaque if not within_any(path, before.hidden)}
        suspects = [*self._trusted(found), *self._startup_files(found), *before.links, *opaque]
        now = fingerprints(suspects)
        changed = [path for path in now if now[path] != before.watched.get(path)]
        changed += [link for link in before.links if link not in now]
        return [
            self._alert(path, when, existed=path in before.watched, opaque=path in opaque)
            for path in sorted(changed)
            if self._lies_in(path, write) and not within_any(path, held)
        ][:_MAX_ALERTS]

    def _alert(self, path: str, when: str, *, existed: bool, opaque: bool) -> Alert:
        shown = relative_to(self._host.workspace, path) or path
        if opaque:
            message = f"{shown} became impossible to list {when}, so its contents are unchecked"
            return Alert("unreadable_folder", shown, message)
        change = "changed" if existed else "created"
        message = (
            f"{shown} was {change} {when}, and can make a program run code outside the "
            "sandbox; read it before you work here"
        )
        return Alert(f"trusted_path_{change}", shown, message)

    def _is_hidden(self, relative: str, is_folder: bool) -> bool:
        path = os.path.join(self._host.workspace, relative)
        # A file that is not there yet holds no secret, so only its name can hide it.
        content = None if os.path.lexists(path) else b""
        if self.guard.judge(relative, "folder" if is_folder else "file", content) != "hide":
            return False
        may_be_exempt = not is_folder and self.is_hidden_by_default(path)
        return not (may_be_exempt and self._exemptions.exempt([path]))

    def is_hidden_by_default(self, path: str) -> bool:
        relative = path[len(self._host.workspace) + 1 :].replace(os.sep, "/")
        is_by_name = self.guard.why_hidden(relative, is_folder=False) == "default"
        return is_by_name and not self.guard.rules.lies_in_hidden(relative)

    def _hidden_outside(self) -> list[str]:
        """What absolute patterns name in the granted paths. `/bin` alone means the workspace's."""
        granted = [*self._host.read, *self._host.write]
        found = [
            real_path(path)
            for pattern in self._absolute_patterns
            if within_any(real_path(pattern), granted)
            for path in glob.glob(pattern, recursive=True, include_hidden=True)
        ]
        workspace = self._host.workspace
        return [path for path in found if within_any(path, granted) and not within(path, workspace)]

    def _trusted(self, found: Survey) -> list[str]:
        host = self._host
        above = list(git.repositories_above(host.workspace))
        main = git.main_git_folder(host.workspace, host.untrusted)
        listable = [*host.untrusted, *above, *filter(None, [main])]
        named = git.trusted_paths(
            [*found.git_folders, *found.git_pointers, *above],
            self._git_configs,
            lambda folder: within_any(real_path(folder), listable),
        )
        return list(dict.fromkeys([*found.git_pointers, *named, *host.trusted]))

    def _startup_files(self, found: Survey) -> list[str]:
        links = filter(os.path.islink, found.startup_files)
        return [*found.startup_files, *real_paths_within(links, self._host.untrusted)]

    def _lies_in(self, path: str, roots: Sequence[str]) -> bool:
        """False for a path that leaves the roots through a link."""
        with contextlib.suppress(OSError, RecursionError):
            return within_any(real_path(os.path.dirname(path)), roots) or path in roots
        return False

    def _survey(self, write: Sequence[str]) -> Survey:
        found = self.tracker.survey()
        for tracker in self.outside_trackers if write else ():
            other = tracker.survey()
            names = ("git_folders", "git_pointers", "sockets", "opaque")
            found = replace(
                found,
                startup_files=found.startup_files | other.startup_files,
                **{name: getattr(found, name) + getattr(other, name) for name in names},
            )
        return found

    def _fewest(self, hidden: list[str], protected: list[str]) -> tuple[list[str], list[str]]:
        """The fewest paths that cover both lists."""
        roots = self._host.untrusted
        hidden = outermost(_widened(path, roots) for path in hidden)
        if len(hidden) + len(protected) > MAX_GUARDED_PATHS:
            hidden = _as_whole_folders(hidden, roots)
        # By writable path, since one inside a read-only folder needs guards of its own.
        groups: dict[str, list[str]] = {}
        for path in protected:
            root = max((each for each in roots if each != path and within(path, each)), key=len)
            groups.setdefault(root, []).append(_widened(path, roots))
        protected = [path for group in groups.values() for path in outermost(group)]
        if len(hidden) + len(protected) > MAX_GUARDED_PATHS:
            raise SandboxError(
                f"the workspace has {len(hidden)} separate paths to hide and {len(protected)} to "
                f"protect, and the limit is {MAX_GUARDED_PATHS} together; hide whole folders "
                "instead of scattered files"
            )
        hidden = outermost([*hidden, *locked_folders_above([*hidden, *protected], roots)])
        return hidden, [path for path in protected if not within_any(path, hidden)]


def _is_blank(found: Survey) -> bool:
    return found == Survey(entries=found.entries)


def _visible(paths: tuple[str, ...], read: tuple[str, ...]) -> list[str]:
    folders = tuple(os.path.normcase(each).rstrip(os.sep) + os.sep for each in read)
    return [path for path in paths if (os.path.normcase(path) + os.sep).startswith(folders)]


def _widened(path: str, roots: Sequence[str]) -> str:
    root = max((root for root in roots if within(path, root)), key=len, default=path)
    return os.sep.join(path.split(os.sep)[: root.count(os.sep) + 1 + _DEEPEST_GUARD])


def _as_whole_folders(hidden: list[str], roots: Sequence[str]) -> list[str]:
    """A folder in which everything is hidden takes one guard, and not one for each entry."""
    counts = Counter(map(os.path.dirname, hidden))
    full = []
    for folder in counts.keys() - set(roots):
        with contextlib.suppress(OSError):
            if within_any(folder, roots) and len(os.listdir(folder)) == counts[folder]:
                full.append(folder)
    fewer = outermost([*hidden, *full])
    if full and len(fewer) > MAX_GUARDED_PATHS // 2:
        return _as_whole_folders(fewer, roots)
    return fewer


def _links_to(names: Iterable[str], hidden: Sequence[str], write: Sequence[str]) -> list[str]:
    """The links to pin: if one were removed, nothing would say that its target is a secret."""
    found: set[str] = set()
    for name in filter(os.path.islink, names) if write else ():
        with contextlib.suppress(UntrustedLinkError, OSError):  # It leads nowhere.
            target, links = resolve(name, ())
            found.update(links if within_any(target, hidden) else ())
    return sorted(
        link for link in found if within_any(link, write) and not within_any(link, hidden)
    )


def _as_spelled(path: str, workspace: str) -> str:
    try:
        path = os.path.relpath(path, workspace)
    except ValueError:  # It came in by way of another drive.
        path = os.path.splitdrive(path)[1]
    return path.replace(os.sep, "/")
