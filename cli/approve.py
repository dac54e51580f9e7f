"""The `approve` subcommand: answers the questions of supervisors that run elsewhere."""

import argparse
import os
import select
import sys
import time
from typing import TYPE_CHECKING

from fumehood.audit.text import visible
from fumehood.executor.errors import ConfigurationError
from fumehood.language import _

if TYPE_CHECKING:
    from fumehood.executor.admission.remote_approval import Question

_NOTHING_ANSWERED = 1
_POLL_SECONDS = 0.1
# A key that was meant for a question that has just gone must not answer the next one.
_PAUSE_SECONDS = 1


def approve(options: argparse.Namespace) -> int:
    if sys.platform == "win32":
        raise ConfigurationError("approve needs a sandbox, so that no tool can answer; use WSL2")
    from fumehood.executor.admission.remote_approval import waiting_questions

    only = options.workspace and os.path.realpath(options.workspace)
    taken: list[bool] = []
    if options.wait:
        print(_("Waiting for questions. Ctrl-C ends this."), flush=True)
    try:
        while True:
            for question in waiting_questions(options.audit):
                if only in (None, question.workspace):
                    taken.append(_ask(question))
            if not options.wait:
                break
            time.sleep(_POLL_SECONDS)
    except EOFError:
        print("\n" + _("The input has ended, so the question is still waiting."))
        taken.append(False)
    if not taken:
        print(_("No question is waiting."))
    return 0 if any(taken) else _NOTHING_ANSWERED


def _ask(question: "Question") -> bool:
    """Whether the supervisor got an answer. Raises EOFError at the end of the input."""
    import termios

    if os.isatty(0):
        termios.tcflush(0, termios.TCIFLUSH)  # What was typed before the question is no answer.
    folder, shown = visible(question.workspace), question.shown
    print("\n" + _("Process {pid} asks, in {folder}", pid=question.pid, folder=folder), end="")
    print(shown.introduction())
    decision = None
    while decision is None:
        print(shown.prompt(), end="", flush=True)
        typed = _read_line(question)
        if typed is None:
            break
        decision = shown.read_answer(typed)
        if decision is None and not os.isatty(0):  # The next line is meant for the next question.
            raise ConfigurationError(f"{typed.strip()!r} is not one of this question's answers")
    if decision and question.answer(decision):
        print(_("Approved.") if decision.approved else _("Refused."), flush=True)
        return True
    print(_("This question is no longer waiting."), flush=True)
    if os.isatty(0):
        time.sleep(_PAUSE_SECONDS)
    return False


def _read_line(question: "Question") -> str | None:
    """None if the question goes first. From a pipe, each question that is shown takes one line."""
    while os.isatty(0) and not select.select([0], [], [], _POLL_SECONDS)[0]:
        if not question.is_waiting():
            return None
    line = os.read(0, 4096) if os.isatty(0) else sys.stdin.buffer.readline()
    if not line:
        raise EOFError
    return line.decode(errors="replace")
