"""Takes the shell's state into a call, and reads back what it changed.

Each line gets a new bash. The state comes back on a descriptor of its own, and is as untrusted as
any other output.
"""

import codecs
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from fumehood.executor.call import Call
from fumehood.executor.common.shell_state import LARGEST_STATE, can_be_saved
from fumehood.executor.result import Alert
from fumehood.profiles import descriptors
from fumehood.profiles.job import Job, Outcome
from fumehood.profiles.profile import Profile

# One line of bash, so that line numbers in messages are the model's own.
_AROUND_A_LINE = "; ".join(
    (
        "exec STATE>&3 3>&-",
        "__fumehood_save() { builtin set +x; [[ ${__fumehood_saved-} ]] || {"
        " builtin printf '%s\\0' \"${PWD-}\"; builtin export -p; builtin printf '\\0';"
        " builtin declare -f; builtin printf '\\0'; builtin alias -p; builtin printf '\\0';"
        " builtin shopt -p extglob || builtin :; builtin printf '\\0';"
        " builtin declare -p; builtin printf '\\0'; } >&STATE;"
        ' __fumehood_saved=1; builtin return "$1"; }',
        "trap '{ __fumehood_save 0; } 2>/dev/null' EXIT",
        '[[ -z $__fumehood_folder ]] || { cd -- "$__fumehood_folder" 2>/dev/null || {'
        ' echo "The working folder $__fumehood_folder is gone, so the command did not run.'
        ' The next one starts in the workspace." >&2; exit 1; }; OLDPWD=$__fumehood_previous; }',
        "unset __fumehood_folder __fumehood_previous",
        "export -n __fumehood_line __fumehood_defined",
        'eval -- "unset __fumehood_defined; $__fumehood_defined"',
        # The last part is empty. It clears the variable, whose text the line could use unchecked.
        'builtin eval -- "$__fumehood_line${0:__fumehood_line=0:0}"',
        "{ __fumehood_save $?; } 2>/dev/null",  # Here too, as the line may have its own trap.
    )
)
# The same for an image that has only a POSIX shell. Its functions and aliases are not kept.
_AROUND_A_SH_LINE = "; ".join(
    (
        "exec 9>&3 3>&-",
        '__fumehood_save() { set +x; [ "${__fumehood_saved-}" ] || {'
        " printf '%s\\0' \"${PWD-}\"; export -p; printf '\\0'; } >&9;"
        ' __fumehood_saved=1; return "$1"; }',
        "trap '{ __fumehood_save $?; } 2>/dev/null' EXIT",
        '[ -z "$__fumehood_folder" ] || { cd -- "$__fumehood_folder" 2>/dev/null || {'
        ' echo "The working folder $__fumehood_folder is gone, so the command did not run.'
        ' The next one starts in the workspace." >&2; exit 1; }; OLDPWD=$__fumehood_previous; }',
        "unset __fumehood_folder __fumehood_previous __fumehood_defined",
        'eval "unset __fumehood_line; $__fumehood_line"',
        "{ __fumehood_save $?; } 2>/dev/null",
    )
)
_EXPORTED_BY_SH = re.compile(rb"""^export (\w+)=((?:'[^']*+'|"'++")*+)$""", re.M)
_QUOTED_BY_SH = re.compile(rb"""'([^']*)'|"('+)\"""")
_EXPORTED = re.compile(
    rb"""^declare -\w+ (\w+)=(?:"((?:[^"\\]|\\.)*+)"|\$'((?:[^'\\]|\\.)*+)')$""", re.M | re.S
)
_UNEXPORTED = re.compile(
    rb"""^declare -([-\w]+) (\w+)=(?:"(?:[^"\\]|\\.)*+"|\$'(?:[^'\\]|\\.)*+'|[^\n"'])*+$""",
    re.M | re.S,
)
_OUR_FUNCTION = re.compile(rb"^__fumehood_save \(\).*?^\}\n", re.M | re.S)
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
        "__fumehood_defined": call.state.definitions or "",
        "__fumehood_folder": call.state.folder or "",
        "__fumehood_previous": call.state.variables.get("OLDPWD") or "",
    }
    # Scripts use the low descriptors and round numbers, so the state takes an unusual high one.
    descriptor = min(113, descriptors.limit() - 3)
    around = _AROUND_A_LINE.replace("STATE", str(descriptor)), "bash"
    job = replace(
        job,
        argv=(*job.argv[:-1], *((_AROUND_A_SH_LINE, "sh") if job.argv[0] == "/bin/sh" else around)),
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


def definitions_left(call: Call, outcome: Outcome) -> str | None:
    """The code for the line's functions and aliases, or None if the saved code is to stay."""
    parts = outcome.reply.kept.split(b"\0")
    is_shell = call.tool and call.tool.shell_argument
    if not is_shell or call.state.definitions is None or len(parts) < 6:
        return None
    functions, aliases, extglob, variables = parts[2:6]
    functions = _OUR_FUNCTION.sub(b"", functions, count=1)
    code = b""
    if functions or aliases:
        # Functions may hold extended patterns. Aliases come last, so none is expanded twice.
        code = b"".join(_variables_named_in(functions + aliases, variables))
        code += b"shopt -s extglob\n" + functions + b"builtin " + extglob
        if aliases:
            code += aliases + b"\\builtin shopt -s expand_aliases\n"
    if len(code) > LARGEST_STATE or (code and outcome.reply.truncated):
        message = f"Functions and aliases may take {LARGEST_STATE:,} bytes, so no new one was kept."
        call.warn(Alert("variables_withheld", None, message))
        return None
    text = os.fsdecode(code)
    return None if text == call.state.definitions else text


def _variables_named_in(code: bytes, declared: bytes) -> Iterator[bytes]:
    """Code that sets the unexported variables that `code` names, as `deactivate` needs its own."""
    words = set(re.findall(rb"\w+", code))
    for found in _UNEXPORTED.finditer(declared):
        flags, name = found.groups()
        if name in words and b"x" not in flags and can_be_saved(name.decode(), ""):
            # One that is set by then is bash's own, or has been exported since.
            yield b"[[ ${%b+set} ]] || %b\n" % (name, found[0])


def with_job_log(job: Job, logs: list[bytes]) -> Job:
    """Hands `read_file` a job's log. `logs` has one for each sandbox that holds that path."""
    request = json.loads(job.stdin) if isinstance(job.stdin, bytes) else {}
    request["options"]["job_logs"] = [log.decode(errors="replace") for log in logs]
    return replace(job, stdin=json.dumps(request).encode())


def _from_bash(said: bytes, given: Mapping[str, str]) -> Changes:
    """Finds no changes if the shell was killed, or replaced itself by `exec`."""
    if said.count(b"\0") < 2:
        return Changes(None, {})
    folder, exports, _ = said.split(b"\0", 2)
    now = {
        name.decode(): os.fsdecode(
            _ESCAPE.sub(_unescaped, escaped) if escaped else b"".join(_QUOTED.split(quoted))
        )
        for name, quoted, escaped in _EXPORTED.findall(exports)
    }
    for name, quoted in [] if exports.startswith(b"declare") else _EXPORTED_BY_SH.findall(exports):
        now[name.decode()] = os.fsdecode(_QUOTED_BY_SH.sub(rb"\1\2", quoted))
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
