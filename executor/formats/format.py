"""What a wire format must provide. docs/design/architecture.md shows how to add one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from fumehood.executor.formats.proposal import Node, Proposal
from fumehood.executor.formats.reply import Reply


class MessageReader(Protocol):
    """Gives the calls in a model's message, or else those written in its text."""

    def __call__(
        self, message: object, role: str | None = None, within: str = ""
    ) -> list[Proposal]:
        """`role` is for a message that states none. `within` names the format around it."""


class Format(NamedTuple):
    """One provider's way to offer tools, to call them and to answer a call."""

    name: str
    # Builds the provider's tool definitions from a list of {name, description, parameters}.
    definitions: Callable[[list[Node]], Any]
    reply: Callable[[Reply], Any]
    # Gives the calls in a response or a bare call, or None if the object is of another format.
    read: Callable[[Node, MessageReader], list[Proposal] | None] = lambda *_: None
    # Gives the calls that a message holds in this format's own field. Every message is passed.
    in_message: Callable[[Node, str], list[Proposal]] = lambda *_: []
    # Whether an object is a whole response, which need hold no call.
    is_response: Callable[[Node], bool] = lambda _: False
    # Whether an object in a code fence is a call in this format, and not just data in an answer.
    is_call: Callable[[Node], bool] = lambda _: False
    # Keys that identify this format's objects. An object with two such keys is ambiguous.
    keys: tuple[str, ...] = ()
    # Values of "type" that mark this format's calls, whatever other keys they have.
    call_types: tuple[str, ...] = ()
    # Keys under which a response or a message says how it ended. Only a normal end lets calls run.
    ending_keys: tuple[str, ...] = ()
    # Patterns for the names that the provider accepts. Any other name is offered under an alias.
    tool_name: str = "(?s).*"
    parameter_name: str = "(?s).*"
    # Whether the provider refuses some valid schemas. `schemas.py` says which.
    limits_schemas: bool = False
    # Each tool that the provider's models are trained on: its definition, and the built-ins needed.
    trained: Sequence[tuple[Node, tuple[str, ...]]] = ()
    # Turns a call to a trained tool into a call to a built-in. The callable looks up a folder.
    as_builtin: Callable[[Proposal, Callable[[str], str | None]], Proposal] = lambda call, _: call


def with_schema_under(key: str, tools: list[Node]) -> list[Node]:
    return [{key if k == "parameters" else k: v for k, v in tool.items()} for tool in tools]
