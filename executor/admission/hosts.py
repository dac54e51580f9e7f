"""`ask_network`: asks the approver about each new host, once."""

import contextvars
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fumehood.executor.admission.approval import Approvals
from fumehood.executor.call import Call
from fumehood.executor.changes.published import is_wrapped
from fumehood.executor.common.concurrency import turn
from fumehood.executor.errors import ConfigurationError
from fumehood.language import N_

_MAX_QUESTIONS_A_CALL = 20


class HostApprovals:
    """A yes or a no holds for the session. No answer refuses the host only for that call."""

    def __init__(
        self, approvals: Approvals, log: Callable[[str, Mapping[str, Any]], object]
    ) -> None:
        self._approvals, self._log = approvals, log
        self._answers: dict[str, bool] = {}
        self._asking = threading.Lock()

    def forget(self) -> None:
        self._answers = {}

    def asker_for(self, call: Call) -> Callable[[str, int, threading.Event], bool]:
        """The function that the gateway's threads call while the call runs."""
        context = contextvars.copy_context()
        # By host: when its latest question ended.
        asked: dict[str, float] = {}

        def ask(name: str, port: int, withdrawn: threading.Event) -> bool:
            answers, began = self._answers, time.monotonic()
            if name in answers:
                return answers[name]
            with turn(self._asking, withdrawn) as is_my_turn:
                may_ask = name not in asked and len(asked) < _MAX_QUESTIONS_A_CALL
                if is_wrapped(call):  # It runs for hours, so a missed question may come again.
                    may_ask = asked.get(name, 0) < began
                if is_my_turn and may_ask and name not in answers:
                    context.copy().run(self._ask, call, name, port, withdrawn, answers)
                    asked[name] = time.monotonic()
            return answers.get(name, False)

        return ask

    def _ask(
        self, call: Call, name: str, port: int, withdrawn: threading.Event, answers: dict[str, bool]
    ) -> None:
        # The question goes on a copy of the call, since a no refuses only the connection.
        reason = N_(
            "it wants to connect to {name}:{port}; a yes opens {name} for this session",
            name=name,
            port=port,
        )
        question = replace(
            call, cancel=withdrawn, notes={}, risk_level="high", approval_reason=reason
        )
        question.asks_about = "host"
        self._approvals.ask(question)
        noted = question.notes["approval"]
        arguments = {"host": name, "port": port, "call": call.result.call_id, **noted}
        try:
            self._log("ask_network", arguments)
        except ConfigurationError:
            return  # An answer that cannot be logged opens no connection.
        if noted["answer"] in ("once", "approval_denied"):
            answers[name] = not question.is_rejected
