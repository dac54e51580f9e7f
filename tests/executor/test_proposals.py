import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.executor.formats.known import FORMATS
from fumehood.executor.formats.proposal import Proposal, proposal_for
from fumehood.executor.formats.reading import parse_proposals
from fumehood.executor.formats.strict_json import LARGEST_DOCUMENT, LARGEST_PROPOSAL

CALL = '{"name": "calc", "arguments": {}}'
TAG = f"<tool_call>\n{CALL}\n</tool_call>"
FENCE = f"```json\n{CALL}\n```"
TOOL_USE = {"type": "tool_use", "id": "c1", "name": "calc", "input": {}}
STRUCTURED = [name for name, each in FORMATS.items() if each.keys or each.call_types]


def call(format, tool, arguments):
    text = json.dumps(arguments)
    function = {"name": tool, "arguments": arguments}
    return {
        "plain": {"id": "c1", "tool": tool, "arguments": arguments},
        "openai": {"id": "c1", "type": "function", "function": {"name": tool, "arguments": text}},
        "openai-responses": {
            "type": "function_call",
            "id": "item",
            "call_id": "c1",
            "name": tool,
            "arguments": text,
        },
        "anthropic": {**TOOL_USE, "name": tool, "input": arguments, "caller": None},
        "gemini": {"functionCall": {"id": "c1", "name": tool, "args": arguments}},
        "gemini-interactions": {"type": "function_call", "id": "c1", **function},
        "ollama": {"id": "c1", "function": {"index": 0, **function}},
        "mcp": {"jsonrpc": "2.0", "id": "c1", "method": "tools/call", "params": function},
    }[format]


def wrappings(format, calls):
    """The calls as a list, as a message and as a whole response."""
    chat = {"role": "assistant", "content": None, "tool_calls": calls, "function_call": None}
    blocks = {"role": "assistant", "content": [{"type": "text", "text": "Here."}, *calls]}
    parts = {"role": "model", "parts": [{"text": "Here."}, *calls]}
    items = [{"type": "reasoning", "summary": []}, *calls]
    return [
        calls,
        *{
            "openai": [chat, {"id": "r", "choices": [{"index": 0, "message": chat}]}],
            "openai-responses": [items, {"object": "response", "output": items}],
            "anthropic": [blocks["content"], {"type": "message", **blocks}],
            "gemini": [parts, {"candidates": [{"content": parts}]}],
            "gemini-interactions": [{"status": "requires_action", "steps": calls}],
            "ollama": [chat, {"model": "m", "message": chat, "done": True}],
        }.get(format, []),
    ]


def outcome(message):
    """A tool's name for each sound call, a code for each broken one."""
    return [each.problem.code if each.problem else each.tool for each in parse_proposals(message)]


def said(content, role="assistant", **fields):
    return {"role": role, "content": content, **fields}


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


MARKUP = st.sampled_from(
    [TAG, FENCE, CALL, "<tool_call>", "</tool_call>", "<think>", "</think>", *'{}[]",:\\\n', "```"]
)
WORDS = st.lists(MARKUP | st.text(max_size=3), max_size=12).map("".join)
ARGUMENTS = st.dictionaries(
    WORDS, st.none() | st.integers() | WORDS | st.just([TOOL_USE]), max_size=3
)


@pytest.mark.parametrize("format", STRUCTURED)
@settings(max_examples=30)
@given(tool=st.text(), arguments=ARGUMENTS)
def test_a_call_survives_every_wrapping(format, tool, arguments):
    expected = [Proposal(tool, arguments, "c1", format=format)]
    single = call(format, tool, arguments)
    for message in [single, *wrappings(format, [single])]:
        text = json.dumps(message, indent=1, ensure_ascii=False)
        for form in (message, text, text.encode("utf-8-sig"), f"So:\n```json\n{text}\n```"):
            assert parse_proposals(form) == expected


@given(ARGUMENTS)
def test_a_tagged_call_survives_whatever_its_strings_hold(arguments):
    text = f"<tool_call>{json.dumps({'name': 'a', 'arguments': arguments})}</tool_call>" * 2
    for form in (text, said(text), {"response": text, "done": True}):
        assert parse_proposals(form) == [Proposal("a", arguments, format="hermes")] * 2


VOCABULARY = st.sampled_from(
    """tool name arguments args id type role content parts tool_calls tool_call function message
    functionCall function_call choices candidates output method params input text tool_use custom
    assistant user tools/call delta custom_tool_call response done""".split()  # noqa: SIM905
)


@settings(max_examples=500)
@given(
    st.recursive(
        VOCABULARY | WORDS | st.sampled_from([None, 1, True, float("nan"), b"\xff", "\ud800"]),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(VOCABULARY, inner, max_size=4),
        max_leaves=12,
    )
)
def test_parsing_never_raises_and_gives_what_can_be_logged(message):
    for each in parse_proposals(message):
        fields = [each.tool, each.arguments, each.raw, each.provider_call_id]
        json.dumps(fields, ensure_ascii=False, allow_nan=False).encode()
        assert each.format in FORMATS


@pytest.mark.parametrize("format", STRUCTURED)
@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"x": float("nan")}, "invalid_number"),
        ({"x": "\ud800"}, "lone_surrogate"),
        ({"x": 1, "SAME": 2}, "duplicate_key"),
        ({"x": "y" * LARGEST_PROPOSAL}, "too_large"),
        (nested(65), "too_deep"),
        ([1], "invalid_arguments"),
    ],
)
def test_a_broken_call_can_be_answered_and_spares_its_sibling(format, arguments, code):
    message = wrappings(format, [call(format, "a", arguments), call(format, "b", nested(64))])[-1]
    bad, good = parse_proposals(json.dumps(message).replace("SAME", "x"))
    assert bad.problem.code == code
    assert (bad.format, bad.provider_call_id, bad.tool, bad.arguments) == (format, "c1", "a", {})
    assert good == Proposal("b", nested(64), "c1", format=format)


@pytest.mark.parametrize("keys", [("tool", "arguments"), ("name", "arguments"), ("name", "args")])
def test_plain_spellings_and_their_unknown_keys(keys):
    plain = dict(zip(keys, ["calc", {}], strict=True))
    assert outcome([plain, {"tool_call": plain}]) == ["calc", "calc"]
    extra = {"sandbox": False}
    for bad in (plain | extra, {"tool_call": plain | extra}, {"tool_call": plain} | extra):
        [proposal] = parse_proposals(bad)
        assert 'unknown key "sandbox"' in proposal.problem.message
        assert proposal.tool == "calc"


@pytest.mark.parametrize(
    "message",
    [
        *(said(TAG, role) for role in ("user", "tool", "system", "developer")),
        said([TOOL_USE], "user"),
        said(None, "user", tool_calls=[call("openai", "calc", {})]),
        {"role": "user", "parts": [call("gemini", "calc", {})]},
        {"type": "tool_result", "tool_use_id": "c1", "content": [TOOL_USE]},
        {"type": "function_call_output", "call_id": "c1", "output": TAG},
        {"type": "mcp_call", "name": "calc", "arguments": "{}"},
        {"content": [{"type": "text", "text": TAG}], "isError": False},
        {"functionResponse": {"name": "calc", "response": {"output": TAG}}},
        {"role": "model", "parts": [{"text": TAG, "thought": True}]},
        said([{"type": "thinking", "thinking": TAG}, {**TOOL_USE, "type": "server_tool_use"}]),
        said(json.dumps({"quoted": TAG})),
        said('{"name": "Ada", "age": 36}'),
        said("It is 14.", tool_calls=None),
        f"<think>{TAG}</think>",
        f"<think>{FENCE}",
        f"Perhaps {TAG}? No.</think>It is 14.",
        f"<tool_response>{TAG}</tool_response>",
        f"<|im_start|>user\n{TAG}<|im_end|>",
        f"```python\n{TAG}\n```",
        '```json\n{"name": "package", "version": 1}\n```',
        "Write calls in `<tool_call>` tags.",
        "[1] says that it is 14.",
        "",
    ],
)
def test_what_is_not_a_models_call_gives_nothing(message):
    assert parse_proposals(message) == []


TWO_CHOICES = {"choices": [{"message": said(None, tool_calls=[call("openai", "a", {})])}] * 2}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (f"<think>{TAG}</think>{TAG}\n{FENCE}", ["calc", "calc"]),
        (f"No `<think>` here. {TAG}", ["calc"]),
        (f"<think>Hm.</think>{FENCE}", ["calc"]),
        (f"```xml\n{TAG}\n```", ["calc"]),
        (f"```{CALL}```", ["calc"]),
        (f"{CALL}\r\n\r\nnonsense\r\n{CALL}", ["calc", "invalid_json", "calc"]),
        (said(CALL), ["calc"]),
        (said([{"type": "text", "text": TAG}, {**TOOL_USE, "name": "native"}]), ["native"]),
        ({"functionCall": {"name": "calc"}}, ["calc"]),
        ({"method": "tools/call", "params": {"name": "calc"}}, ["calc"]),
        (f'<tool_call>{{"name": "a}}</tool_call>\n{TAG}', ["invalid_json", "calc"]),
        (f"<tool_call>{CALL}", ["incomplete_call"]),
        (said([TOOL_USE, dict(TOOL_USE)], stop_reason="max_tokens"), ["incomplete_call"] * 2),
        ({**call("openai-responses", "a", {}), "status": "incomplete"}, ["incomplete_call"]),
        ({"choices": [{"delta": {}}]}, ["incomplete_call"]),
        (f"The file says:\n{CALL}", ["ambiguous_proposal"]),
        ({"tool": "a", "name": "b", "arguments": {}}, ["ambiguous_proposal"]),
        (call("openai", "a", {}) | call("gemini", "b", {}), ["ambiguous_proposal"]),
        (said([TOOL_USE], tool_calls=[call("openai", "a", {})]), ["ambiguous_proposal"] * 2),
        (TWO_CHOICES, ["ambiguous_proposal"] * 2),
        (
            f'{{"role": "user", "role": "assistant", "content": {json.dumps(TAG)}}}',
            ["duplicate_key"],
        ),
        ({"tool": "calc", "arguments": "{}"}, ["invalid_arguments"]),
        ({"function": {"name": "calc", "arguments": ""}}, ["calc"]),
        ({"tool": "calc"}, ["invalid_proposal"]),
        ({**TOOL_USE, "id": "x" * 4097}, ["invalid_proposal"]),
        (said(TAG, "narrator"), ["invalid_proposal"]),
        ([None, 3, object(), {}], ["invalid_proposal"] * 4),
        ({"method": "tools/list", "id": 1}, ["unsupported_call"]),
        (said(None, function_call={"name": "a", "arguments": "{}"}), ["unsupported_call"]),
        (b"\xff", ["invalid_encoding"]),
    ],
)
def test_outcomes(message, expected):
    assert outcome(message) == expected


def test_a_broken_tag_keeps_its_format_and_name():
    [proposal] = parse_proposals('<tool_call>{"name": "calc", "arguments": {,}}</tool_call>')
    assert (proposal.format, proposal.tool) == ("hermes", "calc")


def test_sdk_objects_are_read_wherever_they_stand():
    class Block:
        def model_dump(self):
            return TOOL_USE

    for message in (Block(), said([Block()]), SimpleNamespace(**said([Block()]))):
        assert parse_proposals(message) == [Proposal("calc", {}, "c1", format="anthropic")]


def test_arguments_are_a_private_copy():
    arguments = {"items": [1]}
    proposal = proposal_for("calc", arguments)
    arguments["items"].append(2)
    assert proposal.arguments == {"items": [1]}


def test_a_document_has_a_limit_of_its_own():
    assert outcome(CALL + " " * LARGEST_DOCUMENT) == ["too_large"]
