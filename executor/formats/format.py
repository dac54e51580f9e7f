"""What a wire format must provide. docs/design/architecture.md shows how to add one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from fumehood.executor.formats.proposal import Node, Proposal
from fumehood.executor.formats.reply import Reply


class MessageReader(Protocol):
    """Gives the calls in a model's message, or else those written in its text."""

    def __call__(
        self, message: object, role: str | None = None, within: str = ""
    ) -> Sequence[Proposal]:
        """`role` is for a message that states none. `within` names the format around it."""


class Format(NamedTuple):
    """One provider's way to offer tools, to call them and to answer a call."""

    name: str
    # From a list of {name, description, parameters}.
    definitions: Callable[[list[Node]], Any]
    reply: Callable[[Reply], Any]
    # The calls in a response or in one bare call, or None if the object is neither of this format.
    read: Callable[[Node, MessageReader], Sequence[Proposal] | None] = lambda *_: None
    # The calls that a message holds in this format's own place. It is shown every message.
    in_message: Callable[[Node, str], list[Proposal]] = lambda *_: []
    # Whether an object is a whole response, which need hold no call.
    is_response: Callable[[Node], bool] = lambda _: False
    # Whether an object in a code fence is meant as its call, and is not just data in an answer.
    is_call: Callable[[Node], bool] = lambda _: False
    # Keys that announce one of its shapes. An object with two such keys is ambiguous.
    keys: tuple[str, ...] = ()
    # Values of "type" that mark its calls, whatever other keys they have.
    call_types: tuple[str, ...] = ()
    # Keys under which a response or a message says how it ended. Only a normal end lets calls run.
    ending_keys: tuple[str, ...] = ()
    # The names that its provider takes. Any other is offered under an alias.
    tool_name: str = "(?s).*"
    parameter_name: str = "(?s).*"
    # Whether its provider refuses some valid schemas. `schemas.py` says which.
    limits_schemas: bool = False
    # The definition of each tool that its models are trained on, and the built-ins that it needs.
    trained: Sequence[tuple[Node, tuple[str, ...]]] = ()
    # A call to one of those, as a call to a built-in. It can ask which folder a path names.
    as_builtin: Callable[[Proposal, Callable[[str], str | None]], Proposal] = lambda call, _: call


def with_schema_under(key: str, tools: list[Node]) -> list[Node]:
    return [{key if k == "parameters" else k: v for k, v in tool.items()} for tool in tools]
