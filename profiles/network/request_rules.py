"""Entries such as `GET example.com/docs/**`, which allow only some requests to a host. Pure.

The gateway sends a request's path on unchanged. So a path that servers read in different ways
matches no pattern, and is never normalised.
"""

import fnmatch
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from fumehood.profiles.network.hosts import Host, is_same, parse_hosts, split_entry

# WEBSOCKET stands for a request to upgrade, which starts as a GET and can then write.
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "WEBSOCKET")
# A letter or a digit never needs an escape, and some servers route before they decode one.
_NEEDLESS_ESCAPE = r"(?i)%(?:3[0-9]|[46][1-9a-f]|[57][0-9a])"
# Once decoded: a character that some server takes for a separator, an empty or a dot segment.
_AMBIGUOUS = r"[\x00-\x1f\x7f\\;?#%\ufffd]|//|/[. ]+(?:/|\Z)"
# Each port needs a socket in every sandbox.
_MAX_PORTS = 100


class Rule(NamedTuple):
    """One method at one host. An empty `path` stands for every path."""

    host: Host
    method: str
    path: str

    def allows(self, method: str, path: str) -> bool:
        if method != self.method:
            return False
        if not self.path:
            return True
        # Servers differ on whether %2F separates segments, so the path must match either way.
        readings = (self.path, path), (_with_slashes(self.path), _with_slashes(path))
        return is_plain(path) and all(_matches(*each) for each in readings)

    def __str__(self) -> str:
        return f"{self.method} {self.host}{self.path}"


def parse_rules(entries: Iterable[str]) -> tuple[Rule, ...]:
    """The rules among a list's entries. Raises ValueError."""
    rules = []
    for entry in entries:
        methods, place, path = split_entry(entry)
        for method in methods:
            if method not in METHODS:
                raise ValueError(f"{method!r} is not one of the methods {', '.join(METHODS)}")
        if path and not is_plain(path):
            raise ValueError(
                f"the path for {place} must be plain: no query, ';', '//', '.' or '..'"
            )
        if "**" in path.removesuffix("/**"):
            raise ValueError(f"{entry!r}: '**' can only be the last segment of a path")
        rules += [Rule(host, method, path) for host in parse_hosts([place]) for method in methods]
    return tuple(dict.fromkeys(rules))


def open_hosts(entries: Iterable[str]) -> tuple[Host, ...]:
    """The hosts of the entries that have no method."""
    return parse_hosts(entry for entry in entries if not split_entry(entry)[0])


def check_list(entries: Sequence[str]) -> None:
    """Raises ValueError."""
    if len({host.port for host in parse_hosts(entries)}) > _MAX_PORTS:
        raise ValueError(f"an allowlist may name at most {_MAX_PORTS} different ports")
    whole = open_hosts(entries)
    for rule in parse_rules(entries):
        if any(is_same(name, rule.host.name) and port == rule.host.port for name, port in whole):
            raise ValueError(f"{rule.host} is listed both with a method and without; remove one")


def rules_for(rules: Iterable[Rule], allowed: Iterable[Host], name: str, port: int) -> list[Rule]:
    """The rules that bind a destination. None does if an open entry names it more exactly."""
    found = [rule for rule in rules if rule.host.covers(name, port)]
    if not found:
        return []
    covering = (host for host in allowed if host.covers(name, port))
    closest = max(covering, key=lambda host: ("*" not in host.name, len(host.name)))
    return found if any(is_same(rule.host.name, closest.name) for rule in found) else []


def is_plain(path: str) -> bool:
    """Whether every server takes this path for the same place."""
    if not path.startswith("/") or re.search(_NEEDLESS_ESCAPE, path):
        return False
    return not re.search(_AMBIGUOUS, unicodedata.normalize("NFKC", unquote(path)))


def _with_slashes(path: str) -> str:
    return re.sub("%2[fF]", "/", path)


def _matches(pattern: str, path: str) -> bool:
    wanted, given = pattern.split("/"), path.split("/")
    if wanted[-1] == "**" and len(given) >= len(wanted):
        wanted.pop()
        del given[len(wanted) :]
    return len(wanted) == len(given) and all(map(_matches_segment, wanted, given))


def _matches_segment(pattern: str, segment: str) -> bool:
    if not segment:
        return not pattern
    # The pattern is split before it is decoded, so that %2A stands for a real star.
    pieces = (re.sub(r"[*?[]", r"[\g<0>]", unquote(piece)) for piece in pattern.split("*"))
    return fnmatch.fnmatchcase(unquote(segment), "*".join(pieces))
