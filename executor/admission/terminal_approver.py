"""Asks the person at the terminal. It opens the terminal itself, as stdin may carry proposals."""

import contextlib
import re
import sys
import threading
import time
import unicodedata
from typing import NamedTuple

from fumehood.executor.admission.approval import Decision
from fumehood.executor.common.concurrency import PerProcess
from fumehood.executor.result import ApprovalRequest
from fumehood.language import N_, _

if sys.platform == "win32":
    from fumehood.profiles.windows.console import Console
else:
    from fumehood.profiles.terminal import Console

# Questions are asked one at a time, so that an answer cannot go to the wrong one.
_asking = PerProcess(threading.Lock)


class _Wording(NamedTuple):
    yes: str
    no: str
    prompt: str


# By what the question is about. The model is told the reason for a no only if its call is rejected.
_WORDINGS = {
    "call": _Wording(
        N_("y           run it once"),
        N_("n [reason]  refuse; the model is told the reason"),
        N_("Run {tool}?"),
    ),
    "review": _Wording(
        N_("y           apply these changes to your workspace"),
        N_("n [reason]  discard them; the model is told the reason"),
        N_("Apply the changes?"),
    ),
    "held_files": _Wording(
        N_("y           accept these changes into your workspace"),
        N_("n           keep them held; `fumehood accept` shows them later"),
        N_("Accept the held changes?"),
    ),
    "host": _Wording(
        N_("y           allow this host, on all ports, for the rest of the session"),
        N_("n           refuse this host for the rest of the session"),
        N_("Allow the host?"),
    ),
}


class Shown(NamedTuple):
    """What a person at a terminal sees of a request. All of it is safe to print."""

    tool: str
    text: str
    scope: str | None
    about: str

    @classmethod
    def of(cls, request: ApprovalRequest) -> "Shown":
        return cls(
            request.tool, request.text, request._shown_scope or request.scope, request._about
        )

    def introduction(self) -> str:
        lines = [
            "\n" + _("Approval needed: {request}", request=self.text),
            _(_WORDINGS[self.about].yes),
            _(_WORDINGS[self.about].no),
        ]
        if self.scope:
            lines.append(_("s           for this session, allow {scope}", scope=self.scope))
        return "\n  ".join(lines)

    def prompt(self) -> str:
        asked = _(_WORDINGS[self.about].prompt).format(tool=self.tool)
        return f"{asked} [y/N{'/s' if self.scope else ''}] "

    def read_answer(self, typed: str) -> Decision | None:
        # A Chinese input method types wide letters and punctuation, and no space after a comma.
        word, *rest = re.split(r"[\s,:，：]+", typed.strip(), maxsplit=1)
        word = unicodedata.normalize("NFKC", word).lower().rstrip("。")
        reason = "".join(rest)
        if word in ("", "n", "no", "否", "不", "拒绝", "取消"):
            return Decision(False, reason=reason.strip())
        if word in ("y", "yes", "是", "确认") and not reason:
            return Decision(True)
        if word in ("s", "session") and not reason and self.scope:
            return Decision(True, remember=True)
        return None


def has_terminal() -> bool:
    with contextlib.suppress(OSError), Console() as console:
        return console.is_ours()
    return False


def terminal(request: ApprovalRequest) -> Decision:
    deadline = time.monotonic() + request.timeout

    def is_over() -> bool:
        return time.monotonic() >= deadline or request._withdrawn.is_set()

    with _asking(), Console() as console:
        screen = console.screen
        if is_over():
            raise TimeoutError
        # What was typed before the question cannot be an answer to it.
        console.discard_typed()
        shown = Shown.of(request)
        print(shown.introduction(), file=screen)
        while True:
            print(shown.prompt(), end="", file=screen)
            screen.flush()
            typed = None
            while typed is None:
                typed = console.read_line(min(deadline, time.monotonic() + 0.1))
                if typed is None and is_over():
                    print(_("the question has ended, which counts as no"), file=screen)
                    raise TimeoutError
            if decision := shown.read_answer(typed):
                return decision
