"""Asks the person at the terminal. It opens the terminal itself, as stdin may carry proposals."""

import contextlib
import os
import select
import termios
import threading
import time
from collections.abc import Iterator

from fumehood.executor.approval import ApprovalRequest, Decision

_TERMINAL = "/dev/tty"
# One question at a time, or an answer could land on the wrong one.
_asking = threading.Lock()


def has_terminal() -> bool:
    with contextlib.suppress(OSError), _opened() as device:
        return os.tcgetpgrp(device) == os.getpgrp()
    return False


def terminal(request: ApprovalRequest) -> Decision:
    deadline = time.monotonic() + request.timeout
    with _asking, _opened() as device, open(device, "w", encoding="utf-8", closefd=False) as screen:
        if time.monotonic() >= deadline:
            raise TimeoutError
        # What was typed before the question cannot be an answer to it.
        termios.tcflush(device, termios.TCIFLUSH)
        print(f"\nApproval needed: {request.text}", file=screen)
        print("  y           run it once", file=screen)
        print("  n [reason]  refuse; the model is told the reason", file=screen)
        if request.scope:
            print(f"  s           for this session, allow {request.scope}", file=screen)
        while True:
            print(f"Run {request.tool}? [y/N{'/s' if request.scope else ''}] ", end="", file=screen)
            screen.flush()
            if not select.select([device], [], [], max(0, deadline - time.monotonic()))[0]:
                print("no answer in time, so no", file=screen)
                raise TimeoutError
            if decision := _read_answer(os.read(device, 4096).decode(errors="replace"), request):
                return decision


def _read_answer(typed: str, request: ApprovalRequest) -> Decision | None:
    word, _, reason = typed.strip().partition(" ")
    word = word.lower().rstrip(",:")
    if word in ("", "n", "no"):
        return Decision(False, reason=reason.strip())
    if word in ("y", "yes") and not reason:
        return Decision(True)
    if word in ("s", "session") and not reason and request.scope:
        return Decision(True, remember=True)
    return None


@contextlib.contextmanager
def _opened() -> Iterator[int]:
    device = os.open(_TERMINAL, os.O_RDWR | os.O_NOCTTY)
    try:
        yield device
    finally:
        os.close(device)
