"""Decides which of a child's failures the sandbox caused, and what would grant each.

A child's messages are its own to invent, so what is read from them is labelled `inferred`.
"""

import errno
import functools
import os
import re
import shlex
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from fumehood.profiles.job import Attempt, Outcome
from fumehood.profiles.profile import Profile, within, within_any

MAX_DENIALS = 50
_MAX_LINES = 200
_LONGEST_LINE = 5000

_FILE_ERRORS = {
    "read-only file system": errno.EROFS,
    "permission denied": errno.EACCES,
    "device or resource busy": errno.EBUSY,
    "resource busy or locked": errno.EBUSY,
    "operation not permitted": errno.EPERM,
    "no such file": errno.ENOENT,
    "directory nonexistent": errno.ENOENT,
    "can't cd to": errno.ENOENT,
}
# Compiled on first use, since most calls are refused nothing.
_NO_ROUTE = (
    r"(?i)network is unreachable|ENETUNREACH|name resolution|name or service not known|"
    r"nodename nor servname|connect EPERM|dial tcp .*not permitted|"
    r"could not resolve|unable to resolve|getaddrinfo (?:EAI_AGAIN|ENOTFOUND)|dns error"
)
_REFUSED = r"(?i)connection refused|ECONNREFUSED|(?:couldn't|failed to) connect"
_NOT_PERMITTED = "(?i)operation not permitted"
_CONNECTING = r"(?i)\b(connect|connection|urlopen)\b"
_WRITING = r"(?i)\b(create|touch|write|writing|mkdir|remove|move|tee|nonexistent)\b"
_QUOTED = r"['\"\u2018`]([^'\"\u2018\u2019`]+)['\"\u2019]"
_HOST = r"(?:resolve host:?|host=|EAI_AGAIN|ENOTFOUND|connect EPERM|dial tcp|://) ?'?([\w.-]+)"
_PORT = r"(?<![\w.])\d{2,5}(?![\w.])"
# Programs look here for tuning.
_ROUTINE_READS = (
    *("/dev", "/etc", "/proc", "/run", "/sys", "/var/run"),
    *("/Library", "/System", "/private/etc", "/private/var/db", "/private/var/run"),
)


@dataclass(frozen=True)
class Denial:
    """Something that the sandbox refused, and what would grant it."""

    operation: str
    target: str
    source: Literal["observed", "inferred"]
    remedy: str | None


def find_denials(
    profile: Profile, scratch: Sequence[str], argv: Sequence[str], outcome: Outcome
) -> list[Denial]:
    """What was observed, then whatever else the child's messages show."""
    judge = _Judge(profile, scratch)
    # These two refuse a path with one errno, where a mount would hide it or make it read-only.
    refusal = {"seatbelt": errno.EPERM, "landlock": errno.EACCES}.get(outcome.enforcement.backend)
    found: dict[str, Denial] = {}
    for attempt in outcome.observed:
        if attempt.errno == refusal and attempt.operation != "connect":
            attempt = attempt._replace(errno=errno.EPERM)
        denial = None if _is_routine(attempt) else judge.denial(attempt, "observed")
        if denial:
            found.setdefault(_topic(denial, profile), denial)
    seen = {denial.target for denial in found.values()}
    saw_connection = any(denial.operation == "connect" for denial in found.values())

    # Errors reach stdout through `2>&1` and through test runners, but so does any file's text.
    said = outcome.stderr.tail + b"\n" + (outcome.stdout.tail if outcome.exit_code else b"")
    lines = [*os.fsdecode(said).splitlines(), outcome.start_error or ""]
    for attempt in _attempts_in(lines, argv, profile, refusal):
        if attempt.operation == "connect" and saw_connection:
            continue
        denial = judge.denial(attempt, "inferred")
        if denial and denial.target not in seen:
            found.setdefault(_topic(denial, profile), denial)
    return [d for d in found.values() if not within_any(d.target, outcome.own_folders)][
        :MAX_DENIALS
    ]


def _is_routine(attempt: Attempt) -> bool:
    """Programs try these and cope without them. Reporting them would bury the real denials."""
    if attempt.operation == "write":
        return "__pycache__" in attempt.target.split(os.sep)
    return within_any(attempt.target, _ROUTINE_READS)


def _topic(denial: Denial, profile: Profile) -> str:
    """One denial is enough for everything in one hidden or protected folder."""
    guards = (entry.path for entry in (*profile.hidden, *profile.protected))
    place = next((path for path in guards if within(denial.target, path)), denial.target)
    return f"{denial.operation} {place}"


def _meant(name: str, number: int, profile: Profile) -> str:
    """The child may have changed folder, so a relative name can also end a guarded path."""
    path = os.path.realpath(os.path.join(profile.workspace, name))
    guards = (entry.path for entry in (*profile.hidden, *profile.protected))
    fitting = (guard for guard in guards if guard.endswith(os.sep + name))
    return path if number == errno.ENOENT or os.path.lexists(path) else next(fitting, path)


def _attempts_in(
    lines: Sequence[str], argv: Sequence[str], profile: Profile, refusal: int | None
) -> Iterator[Attempt]:
    """Everything that an error message may be about. The judge discards the wrong guesses."""
    before = ""  # In Python's traceback, this names the call that failed.
    for line in [line[:_LONGEST_LINE] for line in dict.fromkeys(lines)][-_MAX_LINES:]:
        if re.search(_NO_ROUTE, line):
            host = re.search(_HOST, line)
            yield Attempt("connect", host[1] if host else "network", errno.ENETUNREACH)
        elif re.search(_REFUSED, line):
            ports = re.findall(_PORT, line) + re.findall(_PORT, " ".join(argv)[:_LONGEST_LINE])
            for port in ports[:20]:
                yield Attempt("connect", f"127.0.0.1:{port}", errno.ECONNREFUSED)
        elif (
            refusal == errno.EPERM
            and re.search(_NOT_PERMITTED, line)
            and re.search(_CONNECTING, " ".join([before, line]))
        ):
            yield Attempt("connect", "network", errno.ENETUNREACH)
        before = line if line.strip(" ~^") else before
        for phrase, said in _FILE_ERRORS.items():
            # From here on, EPERM means a refusal by a rule. On Linux it never comes from a path.
            if phrase in line.lower() and (said != errno.EPERM or said == refusal):
                number = errno.EPERM if said == refusal else said
                writes = number in (errno.EROFS, errno.EBUSY) or re.search(_WRITING, line)
                names = _names_in(line)
                for name in names[:4]:
                    try:
                        path = _meant(name, number, profile)
                    except (OSError, RecursionError):  # The child made a chain of links.
                        continue
                    is_write = writes or (number == errno.EPERM and _must_be_write(path, profile))
                    yield Attempt("write" if is_write else "read", path, number)
                break


def _must_be_write(path: str, profile: Profile) -> bool:
    """EPERM does not say what was tried. But no read is refused on a readable or absent path."""
    return profile.access(path) in ("read", "protected") or not os.path.lexists(path)


def _names_in(line: str) -> list[str]:
    """The paths in a message: quoted, or else the field that stands beside the error's text."""
    line = line.replace("\0", "").replace("can't", "cannot")
    if quoted := re.findall(_QUOTED, line):
        return quoted
    fields = [field.strip() for field in line.split(": ")]
    for index, field in enumerate(fields):
        if any(phrase in field.lower() for phrase in _FILE_ERRORS) and index:
            # zsh puts the path after the error; everything else puts it before.
            beside = fields[index + 1] if index + 1 < len(fields) else fields[index - 1]
            return [re.sub(r"^(?:cannot|could not|unable to|failed to) [a-z ]+ ", "", beside)]
    return re.findall(r"cd to (.+)", line)


class _Judge:
    """Compares a failed attempt with the profile, and with what the host would have allowed."""

    def __init__(self, profile: Profile, scratch: Sequence[str]) -> None:
        self._profile = profile
        self._scratch = scratch

    def denial(self, attempt: Attempt, source: Literal["observed", "inferred"]) -> Denial | None:
        operation, target, number = attempt
        if operation == "connect":
            return Denial(operation, target, source, None) if self._was_cut_off(attempt) else None
        access = self._profile.access(target)
        if access == "hidden":
            return Denial(operation, target, source, self._unhide(target))
        if operation == "read":
            is_unseen = access == "none" and number in (errno.ENOENT, errno.EPERM)
            denied = is_unseen and os.access(target, os.R_OK)
        elif number == errno.EBUSY:
            guarded = (*self._profile.hidden, *self._profile.protected)
            pinned = any(within(entry.path, target) for entry in guarded)
            return Denial(operation, target, source, self._share(target)) if pinned else None
        else:
            denied = access != "write" and self._host_could_write(target, number)
        return Denial(operation, target, source, self._grant(operation, target)) if denied else None

    def _host_could_write(self, path: str, number: int) -> bool:
        folder = os.path.dirname(path)
        if number in (errno.EROFS, errno.EPERM):
            return True
        private = folder in self._scratch or not os.path.isdir(folder)
        return number == errno.ENOENT and not private and self._profile.access(folder) == "none"

    def _was_cut_off(self, attempt: Attempt) -> bool:
        if attempt.errno == errno.ENETUNREACH:
            return True
        if attempt.errno == errno.ECONNREFUSED:
            return int(attempt.target.rpartition(":")[2]) in self._host_ports
        return os.path.exists(attempt.target) and stat.S_ISSOCK(os.stat(attempt.target).st_mode)

    @functools.cached_property
    def _host_ports(self) -> set[int]:
        import psutil

        try:
            open_here = psutil.net_connections()
        except psutil.AccessDenied:  # macOS tells root alone.
            return set()
        return {each.laddr.port for each in open_here if each.laddr and not each.raddr}

    def _unhide(self, path: str) -> str | None:
        entry = next(entry for entry in self._profile.hidden if within(path, entry.path))
        if not within(entry.path, self._profile.workspace):
            return None
        relative = os.path.relpath(entry.path, self._profile.workspace)
        # As a pattern. A backslash before a star would be read as Windows' separator.
        pattern = re.sub(r"[][?{|$]| \Z", r"\\\g<0>", re.sub(r"[\\\n]", "?", relative))
        return f"--hide {shlex.quote('!/' + pattern.replace('*', '[*]'))}"

    def _share(self, path: str) -> str | None:
        """The remedy for a path that is read-only because it did not fit in the private copy."""
        place = next((each for each in self._profile.too_large if within(path, each)), None)
        return place and f"--live {shlex.quote(os.path.relpath(place, self._profile.workspace))}"

    def _grant(self, operation: str, path: str) -> str | None:
        profile = self._profile
        if profile.access(path) == "protected" or within_any(path, ("/dev", "/proc", "/sys")):
            return self._share(path)
        if within(path, profile.workspace):
            return f'permissions.filesystem = "{operation}"'
        # Git writes all over its folder, so a part of that would leave it half done.
        folders = (each for each in profile.read if within(path, each))
        path = next((each for each in folders if os.path.isdir(f"{each}/objects")), path)
        # An environment's Python cannot start without the library that lies beside it.
        python = re.fullmatch(r"(/.+)/bin/python[\d.]*", path) if operation == "read" else None
        if python and os.path.isdir(f"{python[1]}/lib") and python[1] != os.path.expanduser("~"):
            path = python[1]
        while not os.path.exists(path):
            path = os.path.dirname(path)
        return f"--{operation} {shlex.quote(path)}" if path != os.sep else None
