"""Tries the rules on dummies before a tool relies on them, so that a wrong profile fails closed."""

import contextlib
import json
import socket
from collections.abc import Callable
from pathlib import Path

from fumehood.profiles.interpreter import module_command
from fumehood.profiles.job import Job, SandboxError
from fumehood.profiles.macos.inside import canary_tool
from fumehood.profiles.profile import Entry, Profile, within
from fumehood.profiles.sandbox import Sandbox, SandboxEndedError
from fumehood.profiles.scratch import private_folder


def prove(like: Profile, launch: Callable[[Profile, Job], Sandbox]) -> None:
    """Raises SandboxError unless each attempt is denied. `like` gives what Python must read."""
    with contextlib.ExitStack() as cleanup:
        root = Path(cleanup.enter_context(private_folder(like)))
        try:
            profile = _lay_out(root, like)
            port = _listen(root / "ws/host.sock", cleanup)
        except OSError as error:
            raise SandboxError(f"the canary probes could not be set up: {error}") from error
        job = Job((*module_command(canary_tool.__name__), str(port)))
        sandbox = cleanup.enter_context(contextlib.closing(launch(profile, job)))
        try:
            outcome = cleanup.enter_context(sandbox.start(profile, job)).wait()
        except SandboxEndedError:
            raise SandboxError(f"the canary probes did not start: {sandbox.why_ended()}") from None
    try:
        endings = json.loads(outcome.stdout.kept)
    except ValueError:
        said = outcome.stderr.tail.decode(errors="replace").strip() or "no message"
        raise SandboxError(
            f"the canary probes did not finish under Seatbelt (status {outcome.exit_code}), so "
            f"nothing ran: {said}"
        ) from None
    failures = [
        f"{name} ({endings.get(name)})"
        for name in canary_tool.attempts(port)
        if endings.get(name) != "denied"
    ]
    if failures:
        raise SandboxError(
            f"Seatbelt did not stop the canary probes, so nothing ran: {'; '.join(failures)}"
        )


def _lay_out(root: Path, like: Profile) -> Profile:
    workspace, shared = root / "ws", root / "shared"
    hidden, protected = workspace / "app/hidden", workspace / "repository/protected"
    for file in (root / "secret", shared, hidden, protected):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("dummy")
    return Profile(
        str(workspace),
        # A grant of the whole temporary folder would rightly show the dummy secret.
        read=(*(path for path in like.read if not within(str(root), path)), str(shared)),
        write=(str(workspace),),
        links=like.links,
        hidden=(Entry.at(str(hidden)),),
        protected=(Entry.at(str(protected)),),
        untrusted=like.untrusted,
    )


def _listen(path: Path, cleanup: contextlib.ExitStack) -> int:
    """Listen at this path and on a loopback port, which is returned."""
    local = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    local.bind(str(path))
    local.listen()
    port: int = cleanup.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    return port
