"""Calls that the model did not make: those in unfinished responses, and in its reasoning."""

import enum
import json

import pytest

from fumehood.executor.formats.reading import parse_proposals
from support import codes

ARGUMENTS = {"filename": "a.md", "content": "x"}
CALL = {"name": "create_note", "arguments": ARGUMENTS}
TAGGED = f"<tool_call>{json.dumps(CALL)}</tool_call>"
AS_TEXT = {**CALL, "arguments": json.dumps(ARGUMENTS)}
CHAT = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": AS_TEXT}]}
WORDS = {"role": "assistant", "content": TAGGED}
ITEM = {"type": "function_call", "call_id": "1", **AS_TEXT}
BLOCK = {"type": "tool_use", "id": "1", "name": "create_note", "input": ARGUMENTS}
PARTS = {"role": "model", "parts": [{"functionCall": {"name": "create_note", "args": ARGUMENTS}}]}
Finish = enum.Enum("Finish", {"STOP": "STOP", "SAFETY": "SAFETY"})

# A response with the given ending; a normal ending; unfinished ones.
RESPONSES = {
    "openai": (
        lambda end: {"choices": [{"finish_reason": end, "stop_reason": 2, "message": CHAT}]},
        *("tool_calls", "length", "content_filter", "a word of the future"),
    ),
    "text": (lambda end: {"choices": [{"finish_reason": end, "message": WORDS}]}, "stop", "length"),
    "legacy": (lambda end: {"choices": [{"finish_reason": end, "text": TAGGED}]}, "stop", "length"),
    "refusal": (lambda end: {**CHAT, "refusal": end}, None, "I cannot do that."),
    "responses": (
        lambda end: {"status": end, "output": [ITEM]},
        *("completed", "incomplete", "failed", "cancelled"),
    ),
    "sibling": (lambda end: {"output": [ITEM, {**ITEM, "status": end}]}, "completed", "incomplete"),
    "anthropic": (
        lambda end: {"role": "assistant", "stop_reason": end, "content": [BLOCK, BLOCK]},
        *("tool_use", "max_tokens", "refusal", "schema_enforcement_failed"),
    ),
    "gemini": (
        lambda end: {"candidates": [{"finishReason": end, "content": PARTS}]},
        *("STOP", "MAX_TOKENS", "MALFORMED_FUNCTION_CALL"),
    ),
    "gemini-sdk": (lambda end: {"finish_reason": end, "content": PARTS}, *Finish),
    "ollama": (lambda end: {"done_reason": end, "message": WORDS}, "stop", "length"),
    "generate": (
        lambda end: {"done": True, "done_reason": end, "response": TAGGED},
        *("stop", "length"),
    ),
    "langchain": (
        lambda end: {"tool_calls": [CALL], "response_metadata": {"finish_reason": end}},
        *("tool_calls", "length"),
    ),
}


@pytest.mark.parametrize("name", RESPONSES)
def test_only_a_finished_response_runs(hood, workspace, name):
    response, normal, *unfinished = RESPONSES[name]
    for ending in unfinished:
        assert {code for r in hood.submit(response(ending)) for code in codes(r)} == {
            "incomplete_call"
        }
    assert not (workspace / "a.md").exists()
    hood.submit(response(normal))
    assert (workspace / "a.md").exists()


@pytest.mark.parametrize("as_message", [False, True])
@pytest.mark.parametrize(
    "block",
    [
        *("<think>{}</think>", "<THINKING>{}</THINKING>", "<reasoning>{}</reasoning>"),
        *("[THINK]{}[/THINK]", "[THINK]\n{}[/THINK]", "<seed:think>{}</seed:think>"),
        *("<|channel|>analysis<|message|>{}<|end|>", "\u25c1think\u25b7{}\u25c1/think\u25b7"),
        *("<|START_THINKING|>{}<|END_THINKING|>", "<|channel>thought\n{}<channel|>"),
        *("{}[/THINK]", "{}</seed:think>"),  # The template opened it.
    ],
)
def test_reasoning_is_not_read_for_calls(block, as_message):
    def found(text):
        return parse_proposals({"role": "assistant", "content": text} if as_message else text)

    thought = block.format(f"\n{TAGGED}\n```json\n{json.dumps(CALL)}\n```\n")
    assert found(f"{thought}\nNothing needs doing.") == []
    assert [each.problem for each in found(f"{thought}\n{TAGGED}")] == [None]
