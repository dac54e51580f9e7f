"""Notices a program that failed for want of a search path, which the host has and it has not."""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Mapping

from fumehood.profiles.denials import Denial
from fumehood.profiles.job import Outcome
from fumehood.profiles.profile import Profile

# By variable: the message, which names the file that was not found.
_MESSAGES = {
    "LD_LIBRARY_PATH": r"(?<![\w.+-])([\w.+-]++): cannot open shared object file",
    "PYTHONPATH": r"No module named '?(\w+)",
    "NODE_PATH": r"Cannot find module '([\w@][\w./@-]*)'",
    "PERL5LIB": r"Can't locate ([\w/]+\.pm) in @INC",
    "RUBYLIB": r"cannot load such file -- ([\w/-]+)",
    "PKG_CONFIG_PATH": r"Package '?([\w.+-]+)'? was not found",
    "LIBRARY_PATH": r"cannot find -l([\w.+-]+)",
    **dict.fromkeys(("CPATH", "C_INCLUDE_PATH"), r"fatal error: ([\w./+-]+): No such file"),
}


def withheld_variables(
    outcome: Outcome, profile: Profile, host: Mapping[str, str]
) -> Iterator[Denial]:
    """A denial for each withheld variable that would have led to the missing file."""
    said = os.fsdecode(outcome.stderr.tail + b"\n" + outcome.stdout.tail)
    for variable, message in _MESSAGES.items():
        found = variable in host and variable not in profile.env and re.search(message, said)
        if found:
            folders = (os.path.join(profile.workspace, each) for each in host[variable].split(":"))
            name = f"lib{found[1]}" if variable == "LIBRARY_PATH" else found[1]
            for folder in folders:
                if glob.glob(name, root_dir=folder) or glob.glob(f"{name}.*", root_dir=folder):
                    remedy = f"--env {variable}"
                    if profile.access(os.path.realpath(folder)) == "none":
                        remedy += f" --read {shlex.quote(folder)}"
                    yield Denial("read", f"${variable}", "inferred", remedy)
                    break
