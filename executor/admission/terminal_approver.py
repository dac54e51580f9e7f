"""Asks the person at the terminal. It opens the terminal itself, as stdin may carry proposals."""

import contextlib
import re
import sys
import threading
import time
import unicodedata

from fumehood.executor.admission.approval import Decision
from fumehood.executor.common.concurrency import PerProcess
from fumehood.executor.result import ApprovalRequest
from fumehood.language import _

if sys.platform == "win32":
    from fumehood.profiles.windows.console import Console
else:
    from fumehood.profiles.terminal import Console

# Questions are asked one at a time, so that an answer cannot go to the wrong one.
_asking = PerProcess(threading.Lock)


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
        print("\n" + _("Approval needed: {request}", request=request.text), file=screen)
        print("  " + _("y           run it once"), file=screen)
        print("  " + _("n [reason]  refuse; the model is told the reason"), file=screen)
        if scope := request._shown_scope or request.scope:
            print("  " + _("s           for this session, allow {scope}", scope=scope), file=screen)
        while True:
            asked = _("Run {tool}?", tool=request.tool)
            print(f"{asked} [y/N{'/s' if request.scope else ''}] ", end="", file=screen)
            screen.flush()
            typed = None
            while typed is None:
                typed = console.read_line(min(deadline, time.monotonic() + 0.1))
                if typed is None and is_over():
                    print(_("no longer waiting, so no"), file=screen)
                    raise TimeoutError
            if decision := _read_answer(typed, request):
                return decision


def _read_answer(typed: str, request: ApprovalRequest) -> Decision | None:
    # A Chinese input method types wide letters and punctuation, and no space after a comma.
    word, *rest = re.split(r"[\s,:，：]+", typed.strip(), maxsplit=1)
    word = unicodedata.normalize("NFKC", word).lower().rstrip("。")
    reason = "".join(rest)
    if word in ("", "n", "no", "否", "不", "拒绝", "取消"):
        return Decision(False, reason=reason.strip())
    if word in ("y", "yes", "是", "确认") and not reason:
        return Decision(True)
    if word in ("s", "session") and not reason and request.scope:
        return Decision(True, remember=True)
    return None
