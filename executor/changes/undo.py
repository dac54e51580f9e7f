"""Takes back a call that kept undo data, and finishes what a crash left half done."""

import os

from fumehood.audit.database import AuditError
from fumehood.executor.call import Call
from fumehood.executor.changes.effects import effects_of, set_effects
from fumehood.executor.common.concurrency import uninterrupted
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.result import Alert, Finding, Result
from fumehood.profiles.job import SandboxError
from fumehood.workspace.paths.spelling import real_path
from fumehood.workspace.publishing.publisher import Publisher
from fumehood.workspace.publishing.stages import StagingError


def recover(call: Call, recorder: Recorder, workspace: str) -> None:
    """Warns on the call of what it put back. Raises SandboxError if that cannot be done."""

    def roll_back() -> None:
        for cut, left in Publisher(recorder.store, call.cancel).recover(workspace):
            message = (
                f"call {cut.call_id} was cut short while changing files, and is now rolled back"
            )
            if left:
                message += f", except {', '.join(left[:5])}, changed since; see {cut.folder}"
            call.warn(Alert("recovered", None, message))
            recorder.change("recover", {"call_id": cut.call_id, "left": left})

    try:
        if Publisher(recorder.store).is_unfinished():
            uninterrupted(roll_back, call.cancel)
    except (OSError, StagingError) as error:
        raise SandboxError(
            f"an interrupted change, kept in {recorder.store}, could not be rolled back: {error}"
        ) from error


def workspace_to_undo(store: str, call_id: str | None, *, anywhere: bool) -> str:
    """The named call's workspace; or the current folder, unless only another has anything."""
    here = real_path(os.curdir)
    try:
        call = Publisher(store).latest(call_id, None if call_id else here)
        call = call or (Publisher(store).latest(call_id, None) if anywhere else None)
    except (OSError, StagingError) as error:
        raise ConfigurationError(str(error)) from error
    if call is None:
        raise ConfigurationError(_nothing_kept(call_id))
    return call.workspace


def undo(call: Call, recorder: Recorder, workspace: str) -> Result:
    """If any of the earlier call's files has changed since, nothing is touched."""
    store, call_id = Publisher(recorder.store, call.cancel), call.proposal.arguments["call_id"]
    results: list[Result] = []

    def refuse(code: str, message: str) -> None:
        call.reject(Finding("path", code, message, f"built-in: {code}"))

    def take_back() -> None:
        try:
            recover(call, recorder, workspace)
            if call.result.warnings:  # Whoever asks again after a crash means that undo.
                call.update(status="executed", effects=None)
                results.append(recorder.redacted(call.result))
                return
            if (kept := store.latest(call_id, workspace)) is None:
                refuse("nothing_to_undo", f"in {workspace}, {_nothing_kept(call_id)}")
            else:
                call.proposal.arguments["call_id"] = kept.call_id
                store.undo(kept, lambda: recorder.intent(call))
                set_effects(call, effects_of([change.reversed() for change in kept.changes]))
                call.update(status="executed", value=kept.call_id)
        except AuditError as error:
            raise ConfigurationError(f"undo could not be logged: {error}") from error
        except (OSError, SandboxError, StagingError) as error:
            if isinstance(error, StagingError) and call.owed == "rejection":
                refuse("undo_conflict", str(error))
            else:
                unchanged = type(error) is StagingError
                call.update(status="failed", error=str(error), effects=[] if unchanged else None)
        results.append((recorder.applied if call.result.value else recorder.conclude)(call))

    uninterrupted(take_back, call.cancel)
    return results[0]


def _nothing_kept(call_id: str | None) -> str:
    what = f"call {call_id} has no undo data" if call_id else "there is nothing to undo"
    return f"{what}: only calls made with --keep-undo keep it, for 7 days"
