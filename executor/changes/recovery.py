"""Rolls back what a crash left half published."""

from fumehood.executor.call import Call
from fumehood.executor.common.concurrency import uninterrupted
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.result import Alert
from fumehood.profiles.job import SandboxError
from fumehood.workspace.publishing.publisher import Publisher
from fumehood.workspace.publishing.transaction import PublishError


def recover(call: Call, recorder: Recorder, workspace: str) -> None:
    """Warns on the call of what it put back. Raises SandboxError if that cannot be done."""

    def roll_back() -> None:
        for cut, left in Publisher(recorder.store, call.cancel).recover(workspace):
            message = (
                f"call {cut.call_id} was interrupted while changing files, and is now rolled back"
            )
            if left:
                message += f", except {', '.join(left[:5])}, changed since; see {cut.folder}"
            call.warn(Alert("recovered", None, message))
            recorder.change("recover", {"call_id": cut.call_id, "left": left})

    try:
        if Publisher(recorder.store).is_unfinished():
            uninterrupted(roll_back, call.cancel)
    except (OSError, PublishError) as error:
        raise SandboxError(
            f"an interrupted change, kept in {recorder.store}, could not be rolled back: {error}"
        ) from error
