"""A call as the model proposed it, and the helpers that all formats use to read one."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, NamedTuple, Unpack

from fumehood.audit.text import shorten
from fumehood.executor.formats.answer import ReplyTerms
from fumehood.executor.formats.strict_json import (
    LARGEST_PROPOSAL,
    JsonError,
    parse_json,
    plain_copy,
    refuse_duplicate,
    refuse_size,
)

Node = dict[Any, Any]

LONGEST_CALL_ID = 4096  # Some gateways pack a signature into the id.
_LONGEST_EXCERPT = 2000
_NORMAL_ENDINGS = frozenset(
    {
        *("", "stop", "tool_calls", "tool_call", "function_call", "completed", "complete"),
        *("end_turn", "tool_use", "stop_sequence", "pause_turn", "compaction"),
        *("eos", "eos_token", "finish_reason_unspecified", "requires_action"),
    }
)
_EXCERPTS = json.JSONEncoder(ensure_ascii=False, default=lambda item: type(item).__name__)


class Problem(NamedTuple):
    """Why a proposal cannot be used."""

    code: str
    message: str


@dataclass(frozen=True)
class Proposal:
    """One call that a model asks for. Nothing about it has been checked against the policy."""

    tool: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    provider_call_id: str | None = None
    # Set when the proposal could not be read. `raw` then holds its start, for the log.
    problem: Problem | None = None
    raw: str | None = None
    # The wire format that the call came in, and that the reply must have.
    format: str = "plain"
    # The arguments that came as bare text. The tool's schema decides their types.
    _untyped: frozenset[str] = field(default=frozenset(), repr=False)
    # The key in `tools.builtins.FORMS`, if a provider's own tool uses the built-in in that form.
    _form: str | None = field(default=None, repr=False)
    # The lines that `cmd` joins, if each is to run as a call of its own.
    _commands: tuple[str, ...] = field(default=(), repr=False)
    # Whether the terminal first forgets its folder and variables.
    _restarts: bool = field(default=False, repr=False)
    _answer: ReplyTerms = field(default_factory=ReplyTerms, repr=False)

    def _with_terms(self, **terms: Unpack[ReplyTerms]) -> "Proposal":
        return replace(self, _answer=self._answer | terms)

    def refused(self, message: str, code: str = "invalid_proposal") -> "Proposal":
        """The same call, to be rejected for this reason. A fault of its own comes first."""
        if self.problem:
            return self
        rejection = unreadable(code, message, self.arguments, self.tool)
        return replace(self, arguments={}, problem=rejection.problem, raw=rejection.raw)


def unreadable(code: str, message: str, raw: object, tool: object = "") -> Proposal:
    return Proposal(
        tool=_encodable(tool, 200) if isinstance(tool, str) else "",
        problem=Problem(code, message),
        raw=_encodable(raw if isinstance(raw, str) else json_start(raw), _LONGEST_EXCERPT),
    )


def with_own_names(call: Proposal, names: Mapping[str, str]) -> Proposal:
    """Renames the arguments. `names` maps the model's name for each to the tool's own."""
    arguments = {names.get(name, name): value for name, value in call.arguments.items()}
    if len(arguments) < len(call.arguments):
        return call.refused("an argument is given under two names", "ambiguous_proposal")
    untyped = frozenset(names.get(name, name) for name in call._untyped)
    return replace(call, arguments=arguments, _untyped=untyped)


def if_finished(proposals: list[Proposal], *endings: object) -> list[Proposal]:
    """No call runs from a response that was cut off or withdrawn, however whole it looks.

    Servers close a half-written call for the model. `endings` are the provider's words for how
    the response ended. Providers add words, so only those known to mean a normal end pass.
    """
    for ending in endings:
        word = str(getattr(ending, "value", ending) or "")  # An SDK may give an enum.
        if word.lower() not in _NORMAL_ENDINGS:
            message = f"the response ended with {shorten(word, 60)!r}, so none of its calls ran"
            return [each.refused(message, "incomplete_call") for each in proposals]
    return proposals


def only_one(alternatives: list[list[Proposal]]) -> list[Proposal]:
    """Choices are rival answers to one prompt: to run them all would do the work several times."""
    proposals = [proposal for each in alternatives for proposal in each]
    if sum(map(bool, alternatives)) <= 1:
        return proposals
    message = "several alternative answers make calls; the host must submit just one of them"
    return [proposal.refused(message, "ambiguous_proposal") for proposal in proposals]


def as_data(value: object) -> Any:
    """An SDK's object as a dict. Anything else is returned as it is."""
    if value is None or isinstance(value, dict | list | str):
        return value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, SimpleNamespace):
        return vars(value)
    dump = getattr(value, "model_dump", None)
    try:
        # Not in JSON mode, which would turn NaN into null.
        fields = dump() if callable(dump) else None
    except (TypeError, ValueError, RecursionError):
        return value
    if not isinstance(fields, dict):
        return value
    present = {key: each for key, each in fields.items() if each is not None}
    # Gemini's bare FunctionCall, which would otherwise pass for a plain call.
    return {"function_call": present} if {"will_continue", "args"} <= fields.keys() else present


def as_node(value: object) -> Node:
    data = as_data(value)
    return data if isinstance(data, dict) else {}


def has(node: Node, *keys: str) -> bool:
    """Whether any of the keys has a value. SDKs write null for every field that is absent."""
    return any(node.get(key) is not None for key in keys)


def items(node: Node, key: str) -> Sequence[object]:
    listed = node.get(key)
    if listed is not None and not isinstance(listed, list | tuple):
        raise JsonError("invalid_proposal", f'"{key}" must be a list')
    return listed or []


def content_blocks(message: Node) -> list[Node]:
    is_text = isinstance(message.get("content"), str)
    return [] if is_text else [as_node(block) for block in items(message, "content")]


def objects(node: Node, key: str, calls: Sequence[str] = ()) -> list[Node]:
    """The objects under `key`. One whose type is in `calls` is checked for duplicates later."""
    found = [as_data(item) for item in items(node, key)]
    for each in found:
        if not isinstance(each, dict):
            raise JsonError("invalid_proposal", f'"{key}" must be a list of objects')
        if each.get("type") not in calls:
            refuse_duplicate(each)
    return found


def make_proposal(
    format: str,
    raw: object,
    call_id: object,
    name: object,
    arguments: object,
    wrappers: tuple[Node, ...] = (),
    fault: JsonError | None = None,
    *,
    as_text: bool = False,
) -> Proposal:
    """Every proposal is made here. A broken call keeps what its reply needs.

    `raw` is the whole call, for the log. `wrappers` are the objects that its parts were taken
    from, which must repeat no key. With `as_text`, the arguments may be JSON in a string.
    """
    known_id = None
    try:
        known_id = _call_id(call_id)
        for wrapper in wrappers:
            refuse_duplicate(wrapper)
        if fault:
            raise fault
        if not isinstance(name, str):
            raise JsonError("invalid_proposal", "the tool's name must be a string")
        if as_text and isinstance(arguments, str):
            arguments = _from_text(arguments)
        tool, copied = plain_copy([name, arguments], wrappers=1)
        if not isinstance(copied, dict):
            raise JsonError("invalid_arguments", "arguments must be an object; for none, write {}")
    except JsonError as error:
        rejection = unreadable(error.code, str(error), raw, name)
        return replace(rejection, format=format, provider_call_id=known_id)
    return Proposal(tool, copied, known_id, format=format)


def proposal_for(tool: object, arguments: object) -> Proposal:
    """For a call that the host passes on by name."""
    arguments = {} if arguments is None else arguments
    return make_proposal("plain", arguments, None, tool, arguments)


def _call_id(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, str | int) and not isinstance(value, bool):
        text = str(plain_copy(value))
        if len(text) <= LONGEST_CALL_ID:
            return text
    expected = f"a string or an integer of at most {LONGEST_CALL_ID} characters"
    raise JsonError("invalid_proposal", f"the call's id must be {expected}")


def _from_text(arguments: str) -> Any:
    if len(arguments) > LARGEST_PROPOSAL:
        refuse_size()
    try:
        return parse_json(arguments) if arguments else {}
    except JsonError as error:
        raise JsonError(error.code, f"in the arguments: {error}") from None


def json_start(value: object) -> str:
    """The start of the value as JSON. The value may be huge, cyclic or not JSON at all."""
    text = ""
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        for piece in _EXCERPTS.iterencode(value):
            text += piece[: _LONGEST_EXCERPT + 1]
            if len(text) > _LONGEST_EXCERPT:
                break
    return _encodable(text, _LONGEST_EXCERPT)


def _encodable(text: str, length: int) -> str:
    return shorten(text[: length + 1].encode(errors="backslashreplace").decode(), length)
