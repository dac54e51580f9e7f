"""Turns an approved call into a job for a backend, and the job's outcome into a result's fields."""

import binascii
import codecs
import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from fumehood.executor.call import Call
from fumehood.executor.policy.sizes import format_size
from fumehood.executor.recording.redaction import Redactor
from fumehood.executor.running.host_paths import HostPaths
from fumehood.executor.tools import templates
from fumehood.executor.tools.imports import preloadable
from fumehood.executor.tools.schema import measure
from fumehood.executor.tools.tool import Builtin, Command, FileFunction, PickledFunction
from fumehood.profiles.interpreter import module_command, package_folders
from fumehood.profiles.job import Job, Outcome, Output
from fumehood.profiles.profile import Limits, Profile, within_any
from fumehood.workspace.paths import relative_to

_WORKER = "fumehood.executor.child.worker"
_BUILTINS = ("fumehood.executor.child.builtins", "fumehood.executor.child.arithmetic")
_FUNCTIONS = "fumehood.executor.child.functions"
_DEEPEST_VALUE = 128


def job_for(call: Call, host: HostPaths, limits: Limits) -> tuple[Job, tuple[str, ...]]:
    """The job, and the code that it must be able to read."""
    if call.command:
        return call.command, ()
    assert call.tool is not None
    code = package_folders("audit", "executor", "workspace")
    request: dict[str, Any] = {"arguments": call.proposal.arguments}
    match implementation := call.tool.implementation:
        case Command(template):
            program, *arguments = templates.render(template, call.arguments)
            return Job((host.programs.get(program, program), *arguments)), ()
        case Builtin(method):
            resolved = {
                key: call.places[path].location.relative
                for key in call.tool.paths
                if isinstance(path := call.arguments.get(key), str)
            }
            options: dict[str, Any] = {
                "may_replace": call.replaces_file,
                "largest_reply": limits.kept_output,
            }
            options["temporary"] = temporary_name(call)
            request = {
                "builtin": method,
                "options": options,
                "arguments": call.arguments | resolved,
            }
            return _worker_job(request, _BUILTINS, with_packages=False), tuple(code)
        case FileFunction(file, name):
            code.append(os.path.realpath(file))
            request |= {"file": code[-1], "name": name}
            folders = [os.path.dirname(code[-1]), *sys.path]
        case PickledFunction(pickled):
            request["pickled"], folders = binascii.b2a_base64(pickled).decode(), sys.path
        case None:
            raise AssertionError("a tool without code is rejected before this point")
    # The host's import path, less what children write. The child sees only the granted parts.
    real = map(os.path.realpath, folders)
    request["import_path"] = [folder for folder in real if not within_any(folder, host.untrusted)]
    request["imports"] = implementation.imports
    preload = (_FUNCTIONS, *preloadable(implementation.imports))
    return _worker_job(request, preload, with_packages=True), tuple(code)


def temporary_name(call: Call) -> str:
    """Under this name a built-in writes a file, before it swaps that in."""
    return f".fumehood-{call.result.call_id}"


def _worker_job(request: Mapping[str, Any], preload: Sequence[str], *, with_packages: bool) -> Job:
    command = module_command(_WORKER, with_packages=with_packages)
    stdin = json.dumps(request).encode()
    return Job(command, stdin, wants_reply=True, module=_WORKER, preload=(_WORKER, *preload))


def result_fields(
    job: Job, outcome: Outcome, profile: Profile, redactor: Redactor
) -> dict[str, Any]:
    limits = profile.limits
    status = "killed" if outcome.killed else "failed" if outcome.exit_code else "executed"
    fields: dict[str, Any] = {
        "status": status,
        "exit_code": outcome.exit_code,
        "stdout": _text(outcome.stdout, redactor),
        "stderr": _text(outcome.stderr, redactor),
        "truncated": outcome.stdout.truncated or outcome.stderr.truncated,
        "stdout_bytes": outcome.stdout.size,
        "stderr_bytes": outcome.stderr.size,
        "limit": outcome.limit,
        "usage": outcome.usage,
        "enforcement": outcome.enforcement,
        "error": outcome.start_error,
    }
    if job.wants_reply and not outcome.killed:
        fields |= _reply_fields(outcome, limits)
    if outcome.limit:
        fields["error"] = _limit_message(outcome.limit, limits)
    elif outcome.killed:
        fields["error"] = f"ended by signal {outcome.exit_code - 128}"
    if outcome.unguarded:
        fields |= _unguarded_fields(outcome, profile)
    if lost := outcome.stdout.lost or outcome.stderr.lost:
        fields |= {"status": "failed", "error": f"the output could not be passed on: {lost}"}
    return fields


def _unguarded_fields(outcome: Outcome, profile: Profile) -> dict[str, Any]:
    assert outcome.unguarded is not None
    path = relative_to(profile.workspace, outcome.unguarded) or outcome.unguarded
    error = f"{path} was replaced from outside, which took its guard away, so the call was stopped"
    if profile.access(outcome.unguarded) == "hidden":  # The tool may have read it in that moment.
        withheld = {"value": None, "stdout": "", "stderr": ""}
        return {**withheld, "status": "killed", "error": f"{error} and its output is withheld"}
    return {"status": "killed", "error": error} if outcome.exit_code else {}


def _text(output: Output, redactor: Redactor) -> str:
    """Redacted before it is cut, so that no half of a secret is left at the end."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    kept = decoder.decode(output.kept, final=not output.truncated)
    return redactor.text(kept + decoder.decode(output.past_the_cut), keep=len(kept))


def _reply_fields(outcome: Outcome, limits: Limits) -> dict[str, Any]:
    if outcome.reply.truncated:
        error = (
            f"the tool returned {format_size(outcome.reply.size)}, above the output limit of "
            f"{format_size(limits.kept_output or 0)}"
        )
        return {"status": "failed", "limit": "output", "truncated": True, "error": error}
    try:
        reply = json.loads(outcome.reply.kept.decode())
        # Written back out once, so that no NaN or lone surrogate reaches the log or the caller.
        json.dumps(reply, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        reply = None
    match reply:
        case {"value": value} if outcome.exit_code == 0 and measure(value)[1] <= _DEEPEST_VALUE:
            return {"value": value}
        case {"error": str(error)}:
            return {"status": "failed", "error": error}
    return {"status": "failed", "error": outcome.start_error or "the tool gave no usable reply"}


def _limit_message(limit: str, limits: Limits) -> str:
    return {
        "time": f"reached the time limit of {limits.seconds or 0:g} s (--timeout)",
        "cpu": f"reached the CPU limit of {limits.cpu_seconds or 0:g} s (--cpu)",
        "memory": f"reached the memory limit of {format_size(limits.memory)} (--memory)",
        "processes": f"reached the limit of {limits.processes} processes and threads (--processes)",
        "output": f"wrote more than {format_size(limits.output_ceiling or 0)} of output",
        "disk": f"reached the limit of {format_size(limits.file_size)} a file (--file-size) "
        f"or {format_size(limits.scratch)} of scratch space (--scratch)",
    }[limit]
