"""`fumehood chat`."""

import argparse
import contextlib
import sys
from collections.abc import Callable
from typing import NamedTuple

from fumehood.adapters.chat import Model, converse
from fumehood.adapters.chat_recording import recorded, replayed
from fumehood.adapters.chat_reply import Stop
from fumehood.adapters.chat_settings import read_settings, refuse_passing_on
from fumehood.cli.chat_evidence import last_record, read_evidence
from fumehood.cli.chat_transcript import JsonTranscript, Transcript
from fumehood.cli.command_options import DEFAULT_CHAT_STEPS
from fumehood.cli.display import complain
from fumehood.cli.parser import NO_SANDBOX, NOT_ALL_EXECUTED
from fumehood.cli.supervisors import open_supervisor, require_runnable, terminal_approver
from fumehood.executor import ConfigurationError, Supervisor
from fumehood.executor.call import new_id
from fumehood.executor.recording.recorder import audit_paths
from fumehood.language import _

STOPPED_EARLY = 3


def chat(options: argparse.Namespace) -> int:
    options.session = options.session or new_id()
    with contextlib.ExitStack() as stack:
        transcript = JsonTranscript() if options.json else Transcript()
        is_live = options.replay is None
        conversation = _live(options, stack) if is_live else _replay(options, transcript)
        hood = stack.enter_context(open_supervisor(options, terminal_approver(options)))
        require_runnable(hood, options)
        refuse_passing_on(hood)
        return _run(hood, conversation, transcript, options)


class _Conversation(NamedTuple):
    """The model, the first prompt, and the source of later prompts."""

    model: Model
    prompt: str
    next_prompt: Callable[[], str | None]


def _live(options: argparse.Namespace, stack: contextlib.ExitStack) -> _Conversation:
    settings = read_settings(options.base_url, options.model, options.reply_timeout)
    try:
        from fumehood.adapters.chat_endpoint import Endpoint
    except ImportError as error:
        message = f"chat needs a recent openai package ({error}): pip install --upgrade openai"
        raise ConfigurationError(message) from None
    is_scripted = options.once or options.json or options.prompt == "-"
    goes_on = not is_scripted and sys.stdin.isatty() and sys.stdout.isatty()
    if goes_on and options.prompt is None:
        options.prompt = _typed()
    prompt = _prompt(options)
    unrecorded = [settings.hide_key(prompt)]

    def next_prompt() -> str | None:
        typed = _typed() if goes_on else None
        if typed:
            unrecorded.append(settings.hide_key(typed))
        return typed

    options.max_steps = options.max_steps or DEFAULT_CHAT_STEPS
    model: Model = Endpoint(settings, complain)
    if options.record is not None:
        recording = recorded(model, options.record, settings.model, unrecorded, goes_on=goes_on)
        model = stack.enter_context(recording)
    return _Conversation(model, prompt, next_prompt)


def _typed() -> str | None:
    """The user's next prompt, or None to end the chat."""
    try:
        line = input(_(" user> ") + _("(Enter ends the chat) "))
    except EOFError:
        print()
        return None
    return line.encode(errors="replace").decode().strip() or None


def _replay(options: argparse.Namespace, transcript: Transcript) -> _Conversation:
    if options.prompt is not None:
        raise ConfigurationError("a recording has its own prompt; give none with --replay")
    model, (first, *later) = replayed(options.replay)

    def next_prompt() -> str | None:
        if later:
            transcript.prompt(later[0])
        return later.pop(0) if later else None

    return _Conversation(model, first, next_prompt)


def _prompt(options: argparse.Namespace) -> str:
    prompt: str = options.prompt or ""
    try:
        if prompt == "-":
            prompt = sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n")
        f"{prompt}{options.system}{options.model}".encode()
    except UnicodeError:
        raise ConfigurationError("the prompt, --system and --model must be UTF-8") from None
    if not prompt.strip():
        raise ConfigurationError("give a prompt, or - to read it from stdin")
    return prompt.strip()


def _run(
    hood: Supervisor,
    conversation: _Conversation,
    transcript: Transcript,
    options: argparse.Namespace,
) -> int:
    model, prompt, next_prompt = conversation
    log = audit_paths(options.audit)[0]
    start = last_record(log)
    statuses: dict[str, str] = {}

    def conclude(cause: str, message: str | None = None) -> int:
        if message:
            complain(_("stopped: {reason}", reason=message))
        evidence = read_evidence(log, options.session, start, statuses)
        transcript.end(cause, message, options.session, evidence)
        if evidence.problem or cause == "sandbox_error":
            return NO_SANDBOX
        if cause != "finished":
            return STOPPED_EARLY
        return 0 if set(statuses.values()) <= {"executed"} else NOT_ALL_EXECUTED

    if options.replay is not None:
        transcript.replaying(prompt)
    settings = {name: getattr(options, name) for name in ("system", "text_tools", "max_steps")}
    try:
        for event in converse(hood, model, prompt, next_prompt=next_prompt, **settings):
            if isinstance(event, str):
                transcript.words(event)
            else:
                statuses[event.call_id] = event.status
                transcript.result(len(statuses), event)
            sys.stdout.flush()  # A closed pipe then ends the chat before another call.
    except Stop as stop:
        return conclude(stop.cause, str(stop))
    except (KeyboardInterrupt, SystemExit):
        conclude("interrupted")
        raise
    return conclude("finished")
