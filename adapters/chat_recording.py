"""Keeps a model's replies, and plays them back. docs/reference/integrations.md has the format.

A recording holds proposals and no authority: the policy, the workspace and the results are always
those of the present run.
"""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fumehood import ConfigurationError, json_values, visible
from fumehood.adapters.chat import Message, Model
from fumehood.adapters.chat_reply import Completion, Stop, read_choice

_FORMAT, _VERSION = "fumehood-chat", 2


@contextlib.contextmanager
def recorded(
    model: Model, path: str, model_name: str, prompts: list[str], *, goes_on: bool
) -> Iterator[Model]:
    """The same model, with each reply on disk before any of its calls runs.

    `prompts` holds the first prompt, and gains each further one if the chat `goes_on`.
    """
    try:  # Mode "x" also refuses a link that an earlier child left at this name.
        file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    except OSError as error:
        advice = "; name a new file" if isinstance(error, FileExistsError) else ""
        raise ConfigurationError(f"{path}: cannot record: {error.strerror}{advice}") from None
    version = _VERSION if goes_on else 1
    header = {"format": _FORMAT, "version": version, "model": model_name, "prompt": prompts.pop()}
    unwritten = [header]

    def ask(messages: list[Message], tools: list[Any]) -> Completion:
        reply = model(messages, tools)
        unwritten.extend([*({"prompt": each} for each in prompts), reply._asdict()])
        prompts.clear()
        try:
            lines = (visible(json.dumps(each, ensure_ascii=False)) for each in unwritten)
            file.write("".join(f"{line}\n" for line in lines).encode())
            file.flush()
        except OSError as error:
            raise Stop("recording_failed", f"{path}: cannot record: {error.strerror}") from None
        unwritten.clear()
        return reply

    try:
        yield ask
    finally:
        with contextlib.suppress(OSError):  # Closing fails only after a failed, reported write.
            file.close()
            if header in unwritten:  # An empty file would stand in the way of the next try.
                os.unlink(path)


def replayed(path: str) -> tuple[Model, list[str]]:
    """A stand-in for the model, and the prompts. The whole file is read before anything runs."""
    header, *choices = _values(path)
    if not isinstance(header, dict) or header.get("format") != _FORMAT:
        raise ConfigurationError(
            f"{path}: not a recording; give a file from `fumehood chat --record`"
        )
    version = header.get("version")
    if type(version) is not int or version < 1:
        raise ConfigurationError(f'{path}: "version" must be a whole number above zero')
    if version > _VERSION:
        raise ConfigurationError(f"{path}: a later release recorded this; upgrade fumehood")
    prompt = header.get("prompt")
    if not isinstance(prompt, str):
        raise ConfigurationError(f'{path}: the first line has no "prompt"')
    replies, prompts = [], [prompt]
    for number, choice in enumerate(choices, 1):
        if version > 1 and isinstance(choice, dict) and isinstance(choice.get("prompt"), str):
            prompts.append(choice["prompt"])
            continue
        try:
            replies.append(read_choice(choice))
        except Stop as error:
            raise ConfigurationError(f"{path}, reply {number}: {error}") from None
    remaining = iter(replies)

    def ask(_messages: list[Message], _tools: list[Any]) -> Completion:
        reply = next(remaining, None)
        if reply is None:
            raise Stop("recording_ended", f"{path} ends before the model's last reply")
        return reply

    return ask, prompts


def _values(path: str) -> list[Any]:
    try:
        values = json_values(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise ConfigurationError(
            f"{path}: cannot read the recording: {error.strerror}; check the path"
        ) from None
    except UnicodeError:
        raise ConfigurationError(f"{path}: not UTF-8; save it as UTF-8") from None
    except ValueError as error:
        raise ConfigurationError(f"{path}: {error}") from None
    if not values:
        raise ConfigurationError(f"{path}: the recording is empty; record it again")
    return values
