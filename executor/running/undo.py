"""Takes back a call that kept undo data, and finishes what a crash left half done."""

import os
from dataclasses import asdict, replace

from fumehood.executor.errors import ConfigurationError
from fumehood.executor.recording.recorder import Recorder, new_id
from fumehood.executor.result import Alert, Effect, Finding, Result
from fumehood.executor.running.effects import capped
from fumehood.executor.running.staging import effects_of
from fumehood.profiles.job import SandboxError
from fumehood.workspace.nodes import Change
from fumehood.workspace.staging import StagingError
from fumehood.workspace.store import Store


def recover(store: str, recorder: Recorder, session: str, workspace: str) -> list[Alert]:
    """Raises SandboxError if the workspace cannot be put back."""
    try:
        recovered = Store(store).recover(workspace)
    except (OSError, StagingError) as error:
        raise SandboxError(
            f"an interrupted change, kept in {store}, could not be rolled back: {error}"
        ) from error
    alerts = []
    for call, left in recovered:
        message = f"call {call.call_id} was cut short while changing files, and is now rolled back"
        if left:
            message += f", except {', '.join(left[:5])}, changed since; see {call.folder}"
        alerts.append(Alert("recovered", None, message))
        arguments = {"call_id": call.call_id, "left": left}
        recorder.change(new_id(), session, "recover", arguments, workspace=workspace)
    return alerts


def workspace_to_undo(store: str, call_id: str | None, *, anywhere: bool) -> str:
    """The named call's workspace; or the current folder, unless only another has anything."""
    here = os.path.realpath(os.curdir)
    try:
        call = Store(store).latest(call_id, None if call_id else here)
        call = call or (Store(store).latest(call_id, None) if anywhere else None)
    except (OSError, StagingError) as error:
        raise ConfigurationError(str(error)) from error
    if call is None:
        raise ConfigurationError(_nothing_kept(call_id))
    return call.workspace


def undo(
    store: str, recorder: Recorder, blank: Result, workspace: str, call_id: str | None
) -> Result:
    """Fills in `blank`. If any of the call's files has changed since, nothing is touched."""
    effects: list[Effect] = []

    def refusal(code: str, message: str) -> Result:
        finding = Finding("path", code, message, f"built-in: {code}")
        return replace(blank, status="rejected", findings=[finding], rule=finding.rule)

    def announce(changes: list[Change]) -> None:
        effects.extend(capped(effects_of(changes))[0])
        logged = {"workspace": workspace, "effects": list(map(asdict, effects))}
        recorder.change(
            blank.call_id, blank.session_id, "undo", {"call_id": call.call_id}, **logged
        )

    try:
        # Whoever asks again after a crash means that undo, and not the one before it.
        if os.path.isdir(store) and (
            alerts := recover(store, recorder, blank.session_id, workspace)
        ):
            return replace(blank, status="executed", effects=None, warnings=alerts)
        if (found := Store(store).latest(call_id, workspace)) is None:
            return refusal("nothing_to_undo", f"in {workspace}, {_nothing_kept(call_id)}")
        call = found
        Store(store).undo(call, announce)
    except StagingError as error:
        if not effects:
            return refusal("undo_conflict", str(error))
        return replace(blank, status="failed", error=str(error), effects=None)
    except (OSError, SandboxError) as error:
        return replace(blank, status="failed", error=f"the undo stopped: {error}", effects=None)
    return replace(blank, status="executed", value=call.call_id, effects=effects)


def _nothing_kept(call_id: str | None) -> str:
    what = f"call {call_id} has no undo data" if call_id else "there is nothing to undo"
    return f"{what}: only calls made with --keep-undo keep it, for 7 days"
