"""What an endpoint must send for the chat to go on. Pure, and it never repairs anything.

Only the frame around the calls is judged here. A bad call inside a sound frame is the supervisor's
to reject, so that the model hears why.
"""

from typing import Any, Literal, NamedTuple

from fumehood import json_values

Cause = Literal[
    "endpoint_error",
    "timeout",
    "too_large",
    "malformed",
    "cut_off",
    "step_limit",
    "recording_failed",
    "recording_ended",
    "sandbox_error",
]


class Stop(Exception):
    """Raised to end the chat before the model's final answer."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class Completion(NamedTuple):
    message: dict[str, Any]
    finish_reason: str | None

    @property
    def words(self) -> str:
        return self.message.get("content") or self.message.get("refusal") or ""


def read_response(body: bytes) -> Completion:
    try:
        values = json_values(body.decode("utf-8-sig"))
    except UnicodeError:
        raise _malformed("it is not UTF-8") from None
    except ValueError as error:
        raise _malformed(str(error)) from None
    if len(values) != 1:
        raise _malformed("it is not valid JSON, or holds several values")
    choices = values[0].get("choices") if isinstance(values[0], dict) else None
    if not isinstance(choices, list) or len(choices) != 1:
        raise _malformed('"choices" must be a list of one')
    return read_choice(choices[0])


def read_choice(choice: object) -> Completion:
    if not isinstance(choice, dict) or not isinstance(choice.get("message"), dict):
        raise _malformed('it has no "message"')
    message = choice["message"]
    if message.get("role") != "assistant":
        raise _malformed('"role" must be "assistant"')
    for owner, key in ((message, "content"), (message, "refusal"), (choice, "finish_reason")):
        if not isinstance(owner.get(key), str | None):
            raise _malformed(f'"{key}" must be a string or null')
    calls = message.get("tool_calls")
    if not isinstance(calls, list | None) or not all(isinstance(c, dict) for c in calls or ()):
        raise _malformed('"tool_calls" must be a list of objects')
    if message.get("function_call"):
        raise _malformed('it uses the retired "function_call" in place of "tool_calls"')
    return Completion(message, choice.get("finish_reason"))


def _malformed(problem: str) -> Stop:
    return Stop("malformed", f"the reply is not a chat completion: {problem}")
