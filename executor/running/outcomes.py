"""Turns a job's outcome into a result's fields. The child may have made up any of its output."""

import json
import math
from dataclasses import replace
from typing import Any

from fumehood.executor.policy.sizes import format_size
from fumehood.executor.recording.redaction import Redactor
from fumehood.executor.recording.streams import end_of, for_reply, start_of
from fumehood.executor.result import Image
from fumehood.executor.tools.schema import measure
from fumehood.profiles.job import Job, Outcome
from fumehood.profiles.profile import Limits, Profile
from fumehood.workspace.paths.location import relative_to

_DEEPEST_VALUE = 128
_STRICT = json.JSONEncoder(allow_nan=False, ensure_ascii=False)


def result_fields(
    job: Job, outcome: Outcome, profile: Profile, redactor: Redactor
) -> dict[str, Any]:
    limits = profile.limits
    if job.seconds < (limits.seconds or math.inf):
        limits = replace(limits, seconds=job.seconds)
    status = "killed" if outcome.killed else "failed" if outcome.exit_code else "executed"
    fields: dict[str, Any] = {
        "status": status,
        "exit_code": outcome.exit_code,
        "limit": outcome.limit,
        "usage": outcome.usage,
        "enforcement": outcome.enforcement,
        "cache": profile.cache is not None,
        "persistent": profile.persistent and job.stdio != "pipes",
        "jobs": [] if job.stdio == "pipes" else [*outcome.jobs],
        "connections": [*outcome.traffic.connections],
        "sockets": [*profile.granted_sockets],
        "error": outcome.start_error,
    }
    if outcome.stdout.size or outcome.stderr.size:
        fields |= _output_fields(job, outcome, redactor)
    if job.wants_reply and not outcome.killed:
        fields |= _reply_fields(outcome, limits)
    if outcome.limit:
        fields["error"] = _limit_message(outcome.limit, limits)
        if outcome.limit == "disk" and profile.root and profile.root.overlay.is_full:
            fields["error"] = "reached the limit on what tools may add (--disk); remove some files"
        elif limits is not profile.limits:  # The model chose this limit, and cannot pass flags.
            fields["error"] = fields["error"].replace("--timeout", "its timeout argument")
    elif outcome.killed:
        fields["error"] = f"ended by signal {outcome.exit_code - 128}"
    if outcome.unguarded:
        fields |= _unguarded_fields(outcome.unguarded, outcome, profile)
    if lost := outcome.stdout.lost or outcome.stderr.lost:
        fields |= {"status": "failed", "error": f"the output could not be passed on: {lost}"}
    return fields


def _output_fields(job: Job, outcome: Outcome, redactor: Redactor) -> dict[str, Any]:
    streams = {"stdout": outcome.stdout, "stderr": outcome.stderr}
    starts = {name: start_of(output, redactor) for name, output in streams.items()}
    # What was passed on to the host's own streams is not kept, and neither is its end.
    cut = [] if job.passes_output_on else [name for name in streams if streams[name].truncated]
    ends = {name: end_of(streams[name], redactor) for name in cut}
    return {
        **starts,
        "_streams": for_reply(starts, ends, redactor),
        "truncated": outcome.stdout.truncated or outcome.stderr.truncated,
        "stdout_bytes": outcome.stdout.size,
        "stderr_bytes": outcome.stderr.size,
    }


def _unguarded_fields(real: str, outcome: Outcome, profile: Profile) -> dict[str, Any]:
    path = relative_to(profile.workspace, real) or real
    error = f"{path} was replaced from outside and is unprotected, so the call was stopped"
    if profile.access(real) == "hidden":  # The tool may have read it in that moment.
        withheld: dict[str, Any] = {
            "value": None,
            "stdout": "",
            "stderr": "",
            "images": [],
            "jobs": [],
            "_streams": {},
        }
        return {**withheld, "status": "killed", "error": f"{error} and its output is withheld"}
    return {"status": "killed", "error": error} if outcome.exit_code else {}


def _reply_fields(outcome: Outcome, limits: Limits) -> dict[str, Any]:
    try:
        reply = json.loads(outcome.reply.kept.decode())
        if isinstance(reply, dict):
            reply.pop("changes", None)  # For the next call, and not for the result.
        # Written back out once, so that no NaN or lone surrogate reaches the log or the caller.
        _STRICT.encode(reply).encode()
    except (ValueError, RecursionError):
        reply = None
    images = _images(reply)
    size = outcome.reply.size - sum(len(image.data) for image in images)
    if size > (limits.kept_output or math.inf):
        error = (
            f"the tool returned {format_size(size)}, above the output limit of "
            f"{format_size(limits.kept_output or 0)}"
        )
        return {"status": "failed", "limit": "output", "truncated": True, "error": error}
    match reply:
        case {"value": value} if outcome.exit_code == 0 and measure(value)[1] <= _DEEPEST_VALUE:
            cut = {"truncated": True} if reply.get("truncated") is True else {}
            return {"value": value, "images": images, **cut}
        case {"error": str(error)}:
            return {"status": "failed", "error": error, "images": images}
    ended = f"ended with status {outcome.exit_code} and " if outcome.exit_code else ""
    error = outcome.start_error or f"the tool {ended}gave no usable reply"
    return {"status": "failed", "error": error}


def _images(reply: object) -> list[Image]:
    """The reply's pictures. They are unchecked and have no type until `convert_pictures` runs."""
    listed = reply.get("images") if isinstance(reply, dict) else None
    if not isinstance(listed, list):
        return []
    found = (image.get("data") for image in listed if isinstance(image, dict))
    return [Image("", data) for data in found if isinstance(data, str)]


def _limit_message(limit: str, limits: Limits) -> str:
    return {
        "time": f"reached the time limit of {limits.seconds or 0:g} s (--timeout)",
        "cpu": f"reached the CPU limit of {limits.cpu_seconds or 0:g} s (--cpu)",
        "memory": f"reached the memory limit of {format_size(limits.memory)} (--memory)",
        "processes": f"reached the limit of {limits.processes} processes and threads (--processes)",
        "output": f"wrote more than {format_size(limits.output_ceiling or 0)} of output",
        "disk": f"reached the limit of {format_size(limits.file_size)} per file (--file-size) or "
        f"{format_size(limits.scratch)} of scratch space (--scratch)",
    }[limit]
