"""Takes the working folder and the variables into a call, and reads back what it changed.

Each line gets a new bash, so no alias, function or option lasts. The state comes back on a
descriptor of its own, and is as untrusted as any other output.
"""

import codecs
import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from fumehood.executor.call import Call
from fumehood.executor.common.shell_state import LARGEST_STATE, can_be_saved
from fumehood.profiles import descriptors
from fumehood.profiles.job import Job, Outcome
from fumehood.profiles.profile import Profile

# One line of bash, so that line numbers in messages are the model's own.
_AROUND_A_LINE = "; ".join(
    (
        "exec STATE>&3 3>&-",
        "__fumehood_save() { builtin set +x; [[ ${__fumehood_saved-} ]] || {"
        " builtin printf '%s\\0' \"${PWD-}\"; builtin export -p; builtin printf '\\0'; } >&STATE;"
        ' __fumehood_saved=1; builtin return "$1"; }',
        "trap '{ __fumehood_save 0; } 2>/dev/null' EXIT",
        '[[ -z $__fumehood_folder ]] || { cd -- "$__fumehood_folder" 2>/dev/null || {'
        ' echo "The working folder $__fumehood_folder is gone, so the line did not run.'
        ' The next one starts in the workspace." >&2; exit 1; }; OLDPWD=$__fumehood_previous; }',
        "unset __fumehood_folder __fumehood_previous",
        "export -n __fumehood_line",
        # The last part is empty. It clears the variable, whose text the line could use unchecked.
        'eval -- "$__fumehood_line${0:__fumehood_line=0:0}"',
        "{ __fumehood_save $?; } 2>/dev/null",  # Here too, as the line may have its own trap.
    )
)
_EXPORTED = re.compile(
    rb"""^declare -\w+ (\w+)=(?:"((?:[^"\\]|\\.)*+)"|\$'((?:[^'\\]|\\.)*+)')$""", re.M | re.S
)
_QUOTED = re.compile(rb"\\(.)", re.S)
_ESCAPE = re.compile(rb"\\(?:[0-3][0-7]{2}|[abfnrtvE\\'])")


class Changes(NamedTuple):
    """What one call did to the state."""

    folder: str | None
    variables: dict[str, str | None]


def with_state(call: Call, job: Job, profile: Profile) -> tuple[Job, Profile]:
    """The line travels in a variable, so that `pkill -f` does not find its own shell by it."""
    if not (call.tool and call.tool.shell_argument):
        return job, profile  # Python has the state in its request, and the host's commands none.
    ours = {
        "__fumehood_line": job.argv[-1],
        "__fumehood_folder": call.state.folder or "",
        "__fumehood_previous": call.state.variables.get("OLDPWD") or "",
    }
    # Scripts use the low descriptors and round numbers, so the state takes an unusual high one.
    descriptor = min(113, descriptors.limit() - 3)
    job = replace(
        job,
        argv=(*job.argv[:-1], _AROUND_A_LINE.replace("STATE", str(descriptor)), "bash"),
        wants_reply=True,
        reply_margin=4 * LARGEST_STATE,
        fresh_home=call.runs_unasked_by_name,
    )
    return job, replace(profile, env=call.state.applied_to(profile.env) | ours)


def named_as_typed(outcome: Outcome, job: Job) -> Outcome:
    """A job that is still a copy of the shell goes by the line that started it."""
    jobs = (
        replace(each, command=job.argv[-1]) if "__fumehood_save" in each.command else each
        for each in outcome.jobs
    )
    return replace(outcome, jobs=tuple(jobs))


def changes_by(call: Call, outcome: Outcome, given: Mapping[str, str]) -> Changes:
    """`given` is the environment that the call started with."""
    if call.tool and call.tool.shell_argument:
        folder, variables = _from_bash(outcome.reply.kept, given)
        if folder == (call.state.folder or given.get("PWD")):
            folder = None
    else:
        folder, variables = _from_python(outcome.reply.kept) if call.tool else (None, {})
    if call.runs_unasked_by_name:  # Such a call can only have changed its folder.
        variables = {name: value for name, value in variables.items() if name == "OLDPWD"}
    is_usable = folder and folder.startswith("/") and can_be_saved("folder", folder)
    usable = {name: value for name, value in variables.items() if can_be_saved(name, value)}
    return Changes(folder if is_usable else None, usable)


def _from_bash(said: bytes, given: Mapping[str, str]) -> Changes:
    """Finds no changes if the shell was killed, or replaced itself by `exec`."""
    if said.count(b"\0") != 2:
        return Changes(None, {})
    folder, exports, _ = said.split(b"\0")
    now = {
        name.decode(): os.fsdecode(
            _ESCAPE.sub(_unescaped, escaped) if escaped else b"".join(_QUOTED.split(quoted))
        )
        for name, quoted, escaped in _EXPORTED.findall(exports)
    }
    names = (name for name in {*given, *now} if given.get(name) != now.get(name))
    return Changes(os.fsdecode(folder), {name: now.get(name) for name in names})


def _unescaped(found: re.Match[bytes]) -> bytes:
    text = "\x1b" if found[0] == rb"\E" else codecs.decode(found[0], "unicode_escape")
    return text.encode("latin-1")


def _from_python(said: bytes) -> Changes:
    try:
        match json.loads(said) if b'"changes"' in said else None:
            case {"changes": [str() | None as folder, dict(variables)]}:
                return Changes(folder, variables)
    except (ValueError, RecursionError):
        pass
    return Changes(None, {})
