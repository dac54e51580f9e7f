"""Two ways to have a child work in a copy of the workspace."""

import os
from collections.abc import Collection
from dataclasses import replace

from fumehood.profiles.profile import Entry, Profile, within, within_any


def mounted_in_place(profile: Profile, copy: str, shared: Collection[str]) -> Profile:
    """The copy appears at the workspace's own path, and needs no guards.

    The `shared` paths inside it are the host's own, and are read-only unless the profile names
    them as writable. They keep their guards, and so does all that lies outside.
    """
    workspace = profile.workspace

    def is_hosts(path: str) -> bool:
        return not within(path, workspace) or within_any(path, shared)

    def kept(entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
        return tuple(entry for entry in entries if is_hosts(entry.path))

    # A tool could swap a folder of the copy for a link, so only what it cannot rename is mounted.
    is_whole = workspace in profile.write
    write = tuple(p for p in profile.write if is_hosts(p) or p == workspace or not is_whole)
    own = [workspace, *write, *(entry.path for entry in profile.write_files)]
    stand_ins = {path: moved(path, workspace, copy) for path in own if not is_hosts(path)}
    hidden = [entry.path for entry in profile.hidden]
    live = [path for path in write if within_any(path, shared)]
    read_only = [
        path
        for path in sorted(shared)
        if os.path.lexists(path) and not within_any(path, [*hidden, *live])
    ]

    def is_live(path: str) -> bool:
        """Only there is a guard against writing needed, which the owner's edit could remove."""
        return not within(path, workspace) or within_any(path, live)

    protected = [entry for entry in profile.protected if is_live(entry.path)]
    return replace(
        profile,
        write=write,
        write_files=tuple(
            Entry.at(stand_ins.get(path, path))._replace(path=path)
            for path, _, _ in profile.write_files
        ),
        stand_ins={**profile.stand_ins, **stand_ins},
        hidden=kept(profile.hidden),
        protected=(*protected, *map(Entry.at, read_only)),
        too_large=tuple(path for path in read_only if profile.access(path) == "write"),
        sockets=kept(profile.sockets),
        pinned_links=tuple(filter(is_live, profile.pinned_links)),
        copies={path: text for path, text in profile.copies.items() if is_live(path)},
    )


def at_its_own_path(profile: Profile, copy: str, fixed: Collection[str]) -> Profile:
    """For a backend without mounts. Of the workspace itself, only `fixed` stays readable.

    Those are the host's own code, which must run from where no tool can change it.
    """
    workspace = profile.workspace

    def is_hosts(path: str) -> bool:
        return not within(path, workspace) or within_any(path, fixed)

    def place(path: str) -> str:
        return path if is_hosts(path) else moved(path, workspace, copy)

    outside = [path for path in (*profile.read, *profile.write) if not within(path, workspace)]
    hidden = [entry for entry in profile.hidden if is_hosts(entry.path)]
    hidden += [Entry.at(workspace)] if within_any(workspace, outside) else []
    return replace(
        profile,
        workspace=copy,
        origin=workspace,
        read=tuple(sorted({*map(place, profile.read), *fixed})),
        write=tuple(moved(path, workspace, copy) for path in profile.write),
        write_files=tuple(Entry.at(moved(e.path, workspace, copy)) for e in profile.write_files),
        hidden=tuple(hidden),
        protected=tuple(each for each in profile.protected if not within(each.path, workspace)),
        sockets=tuple(entry for entry in profile.sockets if is_hosts(entry.path)),
        pinned_links=tuple(link for link in profile.pinned_links if not within(link, workspace)),
        copies={},
    )


def moved(path: str, old: str, new: str) -> str:
    """The same place beneath another folder. Any other path, and any other text, stays."""
    return new + path.removeprefix(old) if within(path, old) else path


def shows_only_the_copy(profile: Profile) -> bool:
    """Whether the child gets the copy in place of the workspace, mounts inside it aside."""
    if origin := profile.origin:
        return not any(within(path, origin) for path in profile.read)
    return profile.workspace in profile.stand_ins


def is_in_copy(profile: Profile, path: str) -> bool:
    """Whether a child finds its copy at this path, and not the host's file."""
    if profile.workspace not in profile.stand_ins or not within(path, profile.workspace):
        return False
    mounts = (*profile.write, *(entry.path for entry in profile.protected))
    inside = (each for each in mounts if within(each, profile.workspace))
    return not within_any(path, (each for each in inside if each not in profile.stand_ins))
