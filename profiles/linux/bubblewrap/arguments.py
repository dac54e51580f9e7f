"""Turns a profile into bubblewrap's arguments. Pure: it neither reads nor runs anything.

bubblewrap applies mounts in order, so they are sorted from the outside in.
"""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from fumehood.profiles.linux.system import CACHE, HOME, PERSISTENT_SCRATCH, SCRATCH, SCRIPTS
from fumehood.profiles.profile import (
    Entry,
    Profile,
    outermost,
    parents,
    within,
    within_any,
)

# Room above the scratch limit, so that passing the limit can be seen and named.
_SCRATCH_MARGIN = 1 << 16


class BwrapFeatures(NamedTuple):
    """The facts about a machine that shape the arguments."""

    flags: Collection[str]
    is_root: bool
    # Scripts, and stand-ins for files in /etc: {path: the descriptor that holds its text}.
    files: Mapping[str, int]
    private_proc_files: Sequence[str] = ()


class _Mount(NamedTuple):
    path: str
    arguments: tuple[str, ...]
    # An empty folder, made read-only once the mounts beneath it are in place.
    sealed: bool = False


def bubblewrap_arguments(
    profile: Profile, features: BwrapFeatures, *, for_server: bool = False
) -> list[str]:
    """The fork server is left able to make namespaces and a /proc, and closes both to each call."""
    arguments = ["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"]
    arguments += ["--as-pid-1", "--hostname", "fumehood", "--cap-drop", "ALL"]
    mounts_later = profile.pinned_links or profile.copies
    if features.is_root or (mounts_later and not for_server and "--cap-add" in features.flags):
        # For our own first process, which seals device nodes and mounts guards. No tool gets them.
        arguments += ["--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_SETPCAP"]
        arguments += ["--cap-add", "CAP_SETFCAP"] if for_server else []
    if "--disable-userns" in features.flags and not for_server:
        arguments.append("--disable-userns")
    arguments += ["--dev", "/dev", "--proc", "/proc"]
    if not for_server:
        for path in features.private_proc_files:
            arguments += ["--ro-bind", os.devnull, path]

    mounts = ordered_mounts(profile, features)
    for mount in mounts:
        arguments += mount.arguments
    # If these folders stayed writable, a stray write would succeed and then be lost.
    sealed = [mount.path for mount in mounts if mount.sealed]
    for path in (*sealed, *(() if for_server else ["/proc"]), "/dev", "/"):
        arguments += ["--remount-ro", path]
    return [*arguments, "--chdir", profile.workspace]


def ordered_mounts(profile: Profile, features: BwrapFeatures) -> list[_Mount]:
    return sorted(_mounts(profile, features), key=lambda mount: mount.path.split("/"))


def described(arguments: Sequence[str]) -> str:
    """One option a line, quoted as for a shell."""
    import shlex

    words = map(shlex.quote, arguments)
    return "bwrap" + "".join(f"\n  {w}" if w.startswith("--") else f" {w}" for w in words)


def mounted_host_paths(profile: Profile) -> list[str]:
    """The host's paths that a sandbox keeps mounted, apart from its guards."""
    own = [*filter(None, [profile.cache]), *kept_scratch(profile).values()]
    own += profile.granted_sockets
    return [*_needed_read_mounts(profile), *profile.write, *pinned_folders(profile), *own]


def scratch_size(profile: Profile) -> int:
    return profile.limits.scratch + _SCRATCH_MARGIN


def private_scratch(profile: Profile) -> list[str]:
    """The scratch folders that the host has not replaced with a folder of its own."""
    granted = (profile.workspace, *profile.read, *profile.write, *kept_scratch(profile))
    folders: tuple[str, ...] = (*SCRATCH, PERSISTENT_SCRATCH) if profile.persistent else SCRATCH
    if profile.root and profile.root.is_writable:  # The root keeps the others.
        folders = ("/dev/shm", HOME)
    return [path for path in folders if path not in granted]


def kept_scratch(profile: Profile) -> dict[str, str]:
    """The scratch folders that outlast the sandbox, each with the host's folder behind it."""
    folders = {"/tmp": profile.stand_ins.get("/tmp"), HOME: profile.home}
    return {path: source for path, source in folders.items() if source}


def pinned_folders(profile: Profile) -> list[str]:
    """The writable folders above hidden and protected paths, deepest first.

    Renaming one would move its contents out from under the rule that guards them.
    """
    roots = outermost(profile.write)
    guarded = [entry.path for entry in (*profile.hidden, *profile.protected)]
    paths = (*guarded, *profile.pinned_links, *profile.write)
    folders = {folder for path in paths for folder in parents(path)} - set(roots)
    return sorted((folder for folder in folders if within_any(folder, roots)), reverse=True)


def _mounts(profile: Profile, features: BwrapFeatures) -> Iterator[_Mount]:
    """Where two mounts share a path, the later one is what the child sees."""
    scratch = private_scratch(profile)
    size = str(scratch_size(profile))
    for path in scratch:
        sized = ("--size", size) if "--size" in features.flags else ()
        yield _Mount(path, (*sized, "--perms", "0700", "--tmpfs", path))
    # Whatever is mounted beneath a kept folder starts at one of its own entries. No child can
    # rename a mount point, so none can leave a link there for the next bubblewrap to follow.
    kept = kept_scratch(profile)
    for path, source in kept.items():
        yield _Mount(path, ("--bind", source, path))

    read = _needed_read_mounts(profile)
    bound = [*read, *profile.write, *profile.granted_sockets]
    links = [link for link in profile.links if not within_any(link[0], bound)]
    placed = [profile.workspace, *bound, *(path for path, _ in links)]
    empty = _folders_leading_through([*scratch, *kept], placed) - set(bound)
    if profile.workspace not in bound:
        empty.add(profile.workspace)
    for path in empty:
        yield _Mount(path, ("--tmpfs", path), sealed=True)

    for path, descriptor in features.files.items():
        mode = "0755" if path.startswith(SCRIPTS) else "0644"
        if not within_any(path, bound):
            yield _Mount(path, ("--perms", mode, "--file", str(descriptor), path))
    for path, target in links:
        yield _Mount(path, ("--symlink", target, path))
    for path in read:
        yield _Mount(path, ("--ro-bind", profile.stand_ins.get(path, path), path))
    if profile.additions:
        files = profile.stand_ins.get(profile.workspace, profile.workspace)
        layers = ("--overlay-src", profile.additions, "--overlay-src", files)
        yield _Mount(profile.workspace, (*layers, "--ro-overlay", profile.workspace))
    yield from _writable_mounts(profile)
    if profile.cache:
        yield _Mount(CACHE, ("--bind", profile.cache, CACHE))
    for path, _, _ in profile.write_files:
        yield _Mount(path, ("--bind", profile.stand_ins.get(path, path), path))
    for path, _, _ in profile.protected:
        yield _Mount(path, ("--ro-bind", path, path))
    yield from map(_mask, profile.hidden)
    for path in profile.granted_sockets:
        yield _Mount(path, ("--ro-bind", path, path))


def _needed_read_mounts(profile: Profile) -> list[str]:
    """The readable paths that no other mount already shows."""
    inside = [path for path in profile.read if within(path, profile.workspace)]
    outside = [path for path in profile.read if not within(path, profile.workspace)]
    needed = (*outermost(outside), *outermost(inside))
    return [path for path in needed if not within_any(path, profile.write)]


def _folders_leading_through(scratch: Sequence[str], paths: Sequence[str]) -> set[str]:
    """For /tmp/a/b/workspace, /tmp/a: it looks like the host's folder, so it must refuse writes."""
    return {
        os.path.join(root, os.path.relpath(path, root).split("/")[0])
        for root in scratch
        for path in paths
        if within(os.path.dirname(path), root) and os.path.dirname(path) != root
    }


def _writable_mounts(profile: Profile) -> Iterator[_Mount]:
    """Bind each writable path, with its pinned folders made impossible to rename.

    The kernel refuses to rename a folder that is a mount point anywhere in the namespace. So the
    pins are mounted on a first view of the path, and a second view covers them. The child never
    crosses a pin, and moving a file out of a pinned folder stays a plain rename.

    A pin belongs to the nearest mount above it, because a private copy lacks the folders that lie
    in a shared path. Beneath a read-only mount, none is needed.
    """
    mounts = [*profile.write, *(entry.path for entry in profile.protected if entry.is_folder)]
    pins: dict[str, list[str]] = {}
    for pin in pinned_folders(profile):
        pins.setdefault(next(each for each in parents(pin) if each in mounts), []).append(pin)
    for path in profile.write:
        source, beneath = profile.stand_ins.get(path, path), pins.get(path)
        if beneath:
            yield _Mount(path, ("--ro-bind", source, path))
            yield from (_Mount(path, ("--tmpfs", pin)) for pin in beneath)
        yield _Mount(path, ("--bind", source, path))


def _mask(entry: Entry) -> _Mount:
    if entry.is_folder:
        return _Mount(entry.path, ("--perms", "0000", "--tmpfs", entry.path), sealed=True)
    # bubblewrap binds with `nodev`, so opening the device fails with EACCES.
    return _Mount(entry.path, ("--ro-bind", os.devnull, entry.path))
