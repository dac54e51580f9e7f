"""Questions that a framework puts to a person while its run is paused, perhaps across a restart.

The log remembers what was shown, so that a yes covers that and nothing else, and only once.
It also remembers the untrusted text that the run had read.
"""

from typing import Any

from fumehood.executor.admission.approval import Approver, Decision
from fumehood.executor.admission.taint_tracker import TaintTracker
from fumehood.executor.common.digests import json_digest
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.result import ApprovalRequest
from fumehood.profiles.values import Value

_NOT_SHOWN = "this is not the call that was shown before the pause; propose the call again"


class Pauses(Value):
    """The paused questions. A key belongs to one user in one workspace."""

    recorder: Recorder
    workspace: str
    user: str
    # This approver gets any question that was not shown, such as one raised while the call runs.
    fallback: Approver | None

    def pause(self, key: str, request: ApprovalRequest, taint: TaintTracker) -> None:
        shown = {"tool": request.tool, "arguments": request.arguments}
        read = {"session": self.recorder.session, "sources": taint.sources} if taint.is_on else {}
        self.recorder.change("pause", shown, self._digest(key), question=request._digest, **read)

    def resume(self, key: str, taint: TaintTracker) -> Approver | None:
        paused = self.recorder.latest_change(self._digest(key))
        # The record of the resuming keeps these too, since the run may be resumed again.
        read = {name: paused[name] for name in ("session", "sources") if name in paused}
        if read:
            taint.take_over(read["session"], read["sources"])
        shown = paused.get("question")
        if shown is None:
            return None
        self.recorder.change("resume", {}, self._digest(key), **read)
        unused = [shown]

        def paused_run(request: ApprovalRequest) -> Any:
            if request._digest in unused:
                return bool(unused.pop())
            return self.fallback(request) if self.fallback else Decision(False, reason=_NOT_SHOWN)

        return paused_run

    def _digest(self, key: str) -> str:
        return json_digest(["pause", self.workspace, self.user, key])
