"""Questions that a framework puts to a person while its run is paused, perhaps across a restart.

The log remembers what was shown, so that a yes covers that and nothing else, and only once.
"""

import hashlib
import json
from typing import Any

from fumehood.executor.admission.approval import Approver, Decision
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.result import ApprovalRequest
from fumehood.profiles.values import Value

_NOT_SHOWN = "this is not what the person was shown before the pause; propose the call again"


class Pauses(Value):
    """A key is one user's, in one workspace."""

    recorder: Recorder
    workspace: str
    user: str
    # For a question that was not shown, such as one that comes up while the call runs.
    usual: Approver | None

    def pause(self, key: str, request: ApprovalRequest) -> None:
        shown = {"tool": request.tool, "arguments": request.arguments}
        self.recorder.change("pause", shown, self._digest(key), question=request._digest)

    def resume(self, key: str) -> Approver | None:
        if (shown := self.recorder.latest_change(self._digest(key)).get("question")) is None:
            return None
        self.recorder.change("resume", {}, self._digest(key))
        unused = [shown]

        def paused_run(request: ApprovalRequest) -> Any:
            if request._digest in unused:
                return bool(unused.pop())
            return self.usual(request) if self.usual else Decision(False, reason=_NOT_SHOWN)

        return paused_run

    def _digest(self, key: str) -> str:
        facts = ["pause", self.workspace, self.user, key]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
