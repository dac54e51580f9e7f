"""Turns a profile into Seatbelt's rules. It reads the two .sb files and nothing else.

No path ever enters the text. Each is a parameter, so no file's name can become a rule.
"""

import functools
import itertools
import os
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from fumehood.profiles.job import SandboxError
from fumehood.profiles.macos.system import DATA_VOLUME
from fumehood.profiles.profile import Access, Profile, parents, within, within_any
from fumehood.profiles.scratch import Scratch

TAG = "fumehood"
# One rule's paths compile to an object of at most 65,535 bytes, in a format that is not published.
_MAX_BYTES_IN_A_RULE = 16_000
# Half of the room that macOS gives to a command line.
_MAX_BYTES_IN_ALL = 1 << 19

# Grants and denials name the same operations, so that their order alone decides between them.
_READ = "file-read* file-clone file-map-executable process-exec"
_WRITE = "file-write* file-link"
_CONNECT = "network-outbound"
_OPERATIONS: dict[Access, tuple[str, ...]] = {
    "none": (),
    "read": (_READ,),
    "write": (_READ, _WRITE),
}
_REASONS: dict[Access, str] = {
    "none": "Closed: a workspace that this tool is not granted, or the folder of the copies.",
    "read": "Readable: programs, libraries and read grants.",
    "write": "Writable: private scratch space and write grants.",
}


class SeatbeltRules(NamedTuple):
    text: str
    parameters: dict[str, str]

    def arguments(self) -> list[str]:
        """For sandbox-exec, up to the command."""
        return ["-p", self.text, *(f"-D{k}={v}" for k, v in self.parameters.items()), "--"]


class _Rule(NamedTuple):
    reason: str
    action: str
    operations: str
    match: str
    paths: list[str]


def seatbelt_rules(
    profile: Profile, scratch: Scratch, tag: str = TAG, port: int | None = None
) -> SeatbeltRules:
    """`tag` marks this sandbox's denials in the unified log. `port` is its gateway's."""
    names = {scratch.tmp: "TMPDIR", scratch.home: "HOME"}
    parts = [_static("base.sb")]
    for rule in _path_rules(profile, scratch):
        # A rule with no filter would match every path, so no paths must mean no rule.
        for batch in _batches(rule.paths):
            lines = [f"; {rule.reason}", f"({rule.action} {rule.operations}"]
            for path in batch:
                name = names.setdefault(path, f"PATH_{len(names)}")
                match = f'({rule.match} (param "{name}"))'
                is_socket = rule.operations == _CONNECT
                lines.append(f"  (remote unix-socket {match})" if is_socket else f"  {match}")
            if rule.action == "deny":
                lines.append(f'  (with message "{TAG}")')
            parts.append("\n".join(lines) + ")\n")
    if port is not None:
        parts.append(f'; The gateway.\n(allow network-outbound (remote ip "localhost:{port:d}"))\n')
    parts.append(_static("limits.sb"))
    text = "\n".join(parts).replace(f'(with message "{TAG}")', f'(with message "{tag}")')
    rules = SeatbeltRules(text, {name: path for path, name in names.items()})
    if sum(len(os.fsencode(word)) for word in rules.arguments()) > _MAX_BYTES_IN_ALL:
        raise SandboxError(
            "the sandbox needs more rules than sandbox-exec takes: hide whole folders instead of "
            "scattered files, or choose a smaller workspace"
        )
    return rules


def describe(profile: Profile) -> str:
    scratch = Scratch.under("/private/tmp/fumehood-XXXXXXXX")
    rules = seatbelt_rules(profile, scratch, port=0 if profile.network else None)
    # Escaped, so that a name with a line break in it cannot pose as a rule here either.
    values = {k: v if v.isprintable() else ascii(v) for k, v in rules.parameters.items()}
    listed = "".join(f";   -D{name}={shlex.quote(value)}\n" for name, value in values.items())
    return f"{rules.text}\n; Parameters:\n{listed}".rstrip()


def _path_rules(profile: Profile, scratch: Scratch) -> Iterator[_Rule]:
    # The real workspace may hold the host's own code, and the store holds the copy. Such a folder
    # is closed as a grant is, so that a grant inside it still counts.
    closed = [entry for entry in profile.hidden if _holds_a_grant(entry.path, profile)]
    profile = replace(profile, hidden=tuple(e for e in profile.hidden if e not in closed))
    hidden = [entry.path for entry in profile.hidden]
    protected = [entry.path for entry in profile.protected]
    grants = _grants(profile, scratch, [entry.path for entry in closed])
    yield from _grant_rules(grants)

    # These two name single operations, which no later denial of a family would outrank.
    files = [entry.path for entry in profile.write_files if profile.access(entry.path) == "write"]
    reason = "Single files that may be rewritten, though not replaced."
    yield _Rule(reason, "allow", "file-read-data file-write-data", "literal", files)
    sockets = list(profile.granted_sockets)
    yield _Rule("The host's sockets that are granted.", "allow", _CONNECT, "literal", sockets)
    links = [link for link, _ in profile.links]
    reachable = [path for path, access in grants.items() if access != "none"]
    on_the_way = {*files, *links, *sockets}
    on_the_way |= _folders_above([*reachable, *on_the_way])
    on_the_way |= {entry.path for entry in closed}
    on_the_way = {path for path in on_the_way if profile.access(path) != "hidden"}
    unseen = sorted(p for p in on_the_way if grants.get(p, _access_around(p, grants)) == "none")
    reason = "The folders and links on the way there can be examined, but not listed."
    yield _Rule(reason, "allow", "file-read-metadata", "literal", unseen)
    reason = "So can the links beside a private copy, which lead to the granted folders."
    yield _Rule(reason, "allow", "file-read-metadata", "subpath", _around_the_copy(profile))

    yield _Rule("Protected: what the host runs or trusts.", "deny", _WRITE, "subpath", protected)
    yield _Rule("Hidden.", "deny", f"{_READ} {_WRITE}", "subpath", hidden)
    reason = "A hidden path still answers stat(), or `ls -l` and `git status` would fail beside it."
    listed = [path for path in hidden if profile.access(os.path.dirname(path)) != "none"]
    yield _Rule(reason, "allow", "file-read-metadata", "literal", listed)

    writable = [path for path, access in grants.items() if access == "write"]
    guarded = [*grants, *hidden, *protected, *profile.pinned_links]
    pinned = {path for path in {*guarded, *_folders_above(guarded)} if within_any(path, writable)}
    reason = "Renaming one of these would move its contents out from under their rules."
    yield _Rule(reason, "deny", "file-write-unlink", "literal", sorted(pinned))


def _holds_a_grant(hidden: str, profile: Profile) -> bool:
    is_copy = profile.origin is not None
    return is_copy and (hidden == profile.origin or within(profile.workspace, hidden))


def _around_the_copy(profile: Profile) -> list[str]:
    """The folder that holds the copy, and the twins of the folders above the workspace."""
    copy, origin = profile.workspace, profile.origin
    while origin and os.path.basename(copy) == os.path.basename(origin) != "":
        copy, origin = os.path.dirname(copy), os.path.dirname(origin)
    return [] if copy == profile.workspace else [copy]


def _grants(profile: Profile, scratch: Scratch, closed: list[str]) -> dict[str, Access]:
    """Each path where access changes, outermost first."""
    wanted: dict[str, Access] = {profile.workspace: "none", scratch.empty: "read"}
    wanted |= dict.fromkeys(profile.read, "read")
    wanted |= dict.fromkeys(
        (*profile.write, scratch.home, scratch.tmp, scratch.system_tmp), "write"
    )
    wanted |= {profile.cache: "write"} if profile.cache else {}
    wanted |= dict.fromkeys(closed, "none")
    grants: dict[str, Access] = {}
    for path in sorted(wanted):
        if within(path, DATA_VOLUME) or within(DATA_VOLUME, path):
            raise SandboxError(
                f"{path} overlaps {DATA_VOLUME}, where every file has a second name that the "
                "rules would miss; grant a narrower path, under its usual name"
            )
        if wanted[path] != _access_around(path, grants) and profile.access(path) != "hidden":
            grants[path] = wanted[path]
    return grants


def _grant_rules(grants: dict[str, Access]) -> Iterator[_Rule]:
    """From the outside in, so that the most specific grant is the last to match."""

    def kind(path: str) -> tuple[int, Access, Access]:
        depth = sum(folder in grants for folder in parents(path))
        return depth, grants[path], _access_around(path, grants)

    for (_, access, around), group in itertools.groupby(sorted(grants, key=kind), kind):
        now, before = _OPERATIONS[access], _OPERATIONS[around]
        action = "allow" if len(now) > len(before) else "deny"
        changed = " ".join(sorted(set(now) ^ set(before)))
        yield _Rule(_REASONS[access], action, changed, "subpath", list(group))


def _access_around(path: str, grants: dict[str, Access]) -> Access:
    return next((grants[folder] for folder in parents(path) if folder in grants), "none")


def _folders_above(paths: Iterable[str]) -> set[str]:
    return {folder for path in paths for folder in parents(path)}


def _batches(paths: Iterable[str]) -> list[list[str]]:
    batches: list[list[str]] = []
    room = 0
    for path in paths:
        size = len(os.fsencode(path))
        if size > room:
            batches.append([])
            room = _MAX_BYTES_IN_A_RULE
        batches[-1].append(path)
        room -= size
    return batches


@functools.cache
def _static(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), name), encoding="ascii") as file:
        return file.read()
