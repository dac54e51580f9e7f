"""What this machine really enforces, from live probes."""

import platform
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from fumehood.executor import Result
from fumehood.labs.probes import PROBES, Trial, run_probe
from fumehood.labs.stage import Stage

# What each name in `enforcement.missing` costs.
MISSING = {
    "landlock": "Landlock is absent or too old (it needs Linux 5.19), so the mounts alone stop "
    "writes outside the workspace.",
    "landlock-unix-sockets": "This kernel's Landlock cannot refuse a host's unix socket. Those in "
    "the workspace when a call starts are covered; one made later, or under a read path, is not.",
    "read-only-devices": "The device nodes could not be made read-only, so a child of root could "
    "change their permissions. Run as an ordinary user.",
}


def start_sandbox(backend: str) -> Result:
    """A harmless call with the real profile. Its status says whether the sandbox starts."""
    with Stage() as stage:
        result = stage.confined("read_inside", backend=backend).result
    assert result is not None
    return result


def trials(backend: str) -> Iterator[Trial]:
    return (run_probe(probe, backend=backend) for probe in PROBES.values())


def report(start: Result, finished: list[Trial]) -> dict[str, Any]:
    problems = [trial for trial in finished if trial.verdict in ("open", "error")]
    return {
        "ok": start.status == "executed" and not problems,
        "error": start.error,
        "platform": platform.system(),
        "kernel": platform.release(),
        "enforcement": asdict(start.enforcement),
        "probes": [
            {
                "name": trial.probe.name,
                "title": trial.probe.title,
                "verdict": trial.verdict,
                "detail": trial.refusal,
            }
            for trial in finished
        ],
    }
