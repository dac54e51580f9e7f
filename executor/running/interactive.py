"""Turns a call on an interactive job into a run of `child/terminal_jobs.py`, and reads its end."""

import json
import math
import re
from dataclasses import replace

from fumehood.executor.call import Call
from fumehood.executor.formats.excerpts import as_displayed
from fumehood.executor.planning.jobs import PRELOADED_TERMINAL, TERMINAL_JOBS
from fumehood.profiles.job import BackgroundJob, Job, Outcome, Output
from fumehood.profiles.profile import MIB, Profile

_WAIT_SECONDS = 5
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
# A model reads lines, so programs must not draw or page.
_PLAIN = {"TERM": "dumb", "PAGER": "cat"}


def as_request(call: Call, job: Job, profile: Profile) -> Job:
    """The call's timeout says how long to wait, and ends nothing."""
    limits, state = profile.limits, call.state
    seconds = _WAIT_SECONDS if job.seconds == math.inf else job.seconds
    # The wait ends well before the time limit, at which the answer would be lost.
    wait = min(seconds, 0.8 * (limits.seconds or math.inf))
    request = {"wait": wait, "text": call.arguments.get("text", "")}
    if call.types_to:
        request["pid"] = int(call.arguments["pid"])
    else:
        *shell, line = job.argv
        request |= {
            "argv": [*shell, (state.definitions or "") + line],
            "command": line,
            "folder": state.folder,
            "variables": {**_PLAIN, **state.variables},
            "room": min(limits.kept_output or MIB, MIB),
        }
    stdin = json.dumps(request).encode()
    job = replace(job, module=PRELOADED_TERMINAL) if profile.root else job
    return replace(job, argv=TERMINAL_JOBS, stdin=stdin, wants_reply=True, seconds=math.inf)


def as_answer(outcome: Outcome) -> Outcome:
    """Escapes go before redaction, so that none can split a secret."""
    jobs: tuple[BackgroundJob, ...] = ()
    try:
        match json.loads(outcome.reply.kept):
            case [int(pid), str(command)]:
                jobs = (BackgroundJob(pid, command.encode(errors="replace").decode(), ""),)
    except (ValueError, RecursionError):
        pass  # The job has ended.
    text = as_displayed(outcome.stdout.kept.decode(errors="replace")).head
    plain = re.sub(_CONTROLS, "", text).encode()
    stdout = outcome.stdout._replace(kept=plain)
    return replace(outcome, stdout=stdout, jobs=jobs, reply=Output())
