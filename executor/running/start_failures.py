"""Which grant a server's command lacks, when it has failed to start. It is an inference."""

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence

from fumehood.executor.planning.planner import Planner
from fumehood.profiles.denials import find_denials
from fumehood.profiles.job import Enforcement, Outcome, Output, Usage
from fumehood.profiles.profile import Profile, outermost, parents, within
from fumehood.workspace.guards.git import read_regular

# These download the server first.
_FETCHERS = ("npx", "uvx", "pipx", "bunx", "pnpx")
_MARKS_AN_INSTALLATION = ("pyvenv.cfg", "conda-meta", "node_modules", "package.json")


def grants_needed(argv: Sequence[str], planner: Planner, stderr: bytes) -> Iterator[str]:
    profile = planner.plan("write")[0]
    program = shutil.which(argv[0], path=planner.host.search_path) or argv[0]
    named = [os.path.join(profile.workspace, word) for word in (program, *argv[1:])]
    start = read_regular(named[0], 256)
    if start.startswith(b"#!/"):
        named.append(os.fsdecode(start[2:].split()[0]))
    # A folder is more often the server's data, so it counts only if the server complains of it.
    files = [*filter(os.path.isfile, named)]
    folders = [path for path in named if os.path.isdir(path) and os.fsencode(path) in stderr]
    if grants := _unseen(files, profile) or _unseen(folders, profile):
        flags = " ".join(f"--read {shlex.quote(path)}" for path in grants)
        yield f"it cannot see all that its command needs; to allow that: {flags}"
    said, nothing = Output(tail=stderr), Enforcement("", "kernel")
    ended = Outcome(nothing, 1, False, Usage(0, 0, 0), Output(), said)
    for denial in [] if grants else find_denials(profile, (), argv, ended):
        remedy = f"; to allow it: {denial.remedy}" if denial.remedy else ""
        yield f"the sandbox denied: {denial.operation} {denial.target}{remedy}"
    if os.path.basename(argv[0]) in _FETCHERS:
        yield f"{argv[0]} needs --network to download a server; or install the server first"


def _unseen(paths: Sequence[str], profile: Profile) -> list[str]:
    """The paths to grant. A link and its target both count, as a venv's Python needs both."""
    links = (os.path.join(os.path.realpath(os.path.dirname(p)), os.path.basename(p)) for p in paths)
    places = {*links, *map(os.path.realpath, paths)} - {link for link, _ in profile.links}
    # A package on PATH is shown, but not the packages beside it that it imports.
    suspects = (p for p in places if profile.access(p) == "none" or "/node_modules/" in p)
    return outermost(p for p in map(_installation, suspects) if profile.access(p) == "none")


def _installation(path: str) -> str:
    """The folder that holds a program with all that it loads, or else the path alone."""
    if "/node_modules/" in path:
        return path.partition("/node_modules/")[0] + "/node_modules"
    home = os.path.realpath(os.path.expanduser("~"))
    for folder in parents(path):
        if within(home, folder):
            break
        if any(os.path.exists(os.path.join(folder, name)) for name in _MARKS_AN_INSTALLATION):
            return folder
    return path
