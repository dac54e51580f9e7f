import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.executor import ConfigurationError
from fumehood.executor.formats.files import read_proposals
from fumehood.executor.formats.strict_json import LARGEST_DOCUMENT

CALLS = [{"tool": name, "arguments": {"text": '今日 \u2028 ]}" ```'}} for name in "ab"]
A, B = (json.dumps(call, ensure_ascii=False) for call in CALLS)
PRETTY_A, PRETTY_B = (json.dumps(call, indent=2) for call in CALLS)


class Pipe(io.RawIOBase):
    """Hands over one line for each read."""

    def __init__(self, lines):
        self.lines = list(lines)

    def readable(self):
        return True

    def readinto(self, buffer):
        data = self.lines.pop(0).encode() if self.lines else b""
        buffer[: len(data)] = data
        return len(data)


def read(content):
    data = content.encode() if isinstance(content, str) else content
    return list(read_proposals(io.BytesIO(data), "calls"))


def outcome(content):
    return [each.problem.code if each.problem else each.tool for each in read(content)]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("start", ["", "\ufeff", "\n \n"])
@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n\n{B}",
        f"{A}\n\ufeff{B}\n",
        f"{A} {B}",
        f"[{A}, {B}]",
        f"[\n{A},\n{B}\n]\n",
        f"[{A}\n,{B}]",
        json.dumps(CALLS, indent=0),
        f"{PRETTY_A}\n{PRETTY_B}\n",
        f"{PRETTY_A}{PRETTY_B}",
        f"{A}\n{PRETTY_B}",
        f"Sure.\n```json\n{PRETTY_A}\n```\nThen:\n~~~\n{B}\n~~~\nDone.",
        f"<think>\n{B}\n</think>\n<tool_call>\n{A}\n</tool_call><tool_call>{B}</tool_call>",
        f"Perhaps\n{B}\n</think>\n```jsonl\n{A}\n{B}\n```",
    ],
)
def test_however_the_file_was_saved(text, start, newline):
    proposals = read((start + text).replace("\n", newline))
    assert [{"tool": each.tool, "arguments": each.arguments} for each in proposals] == CALLS


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("bad", ["nonsense", "{", "[1, 2", *(A[:end] for end in range(2, len(A)))])
def test_a_bad_line_spoils_only_itself(bad, place):
    lines = [B, B]
    lines.insert(place, bad)
    proposals = read("\n".join(lines) + "\n")
    assert proposals.pop(place).problem.message.startswith(f"calls, line {place + 1}: not valid")
    assert [(each.tool, each.problem) for each in proposals] == [("b", None)] * 2


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", []),
        ("[]", []),
        ('{"role": "assistant", "content": "It is 14."}', []),
        ('{"role": "user", "content": "Hello"}', ["no_proposal"]),
        ("```python\nprint(1)\n```", ["no_proposal"]),
        ("It is 14.", ["invalid_json"]),
        ('{"answer": 14}', ["invalid_proposal"]),
        (b'{"tool": "\xe9"}\n' + B.encode(), ["invalid_encoding", "b"]),
        (f'{A}\n{{"tool": "outer", "arguments": {{"steps": [\n{B}\n]}}}}', ["a", "outer"]),
        (f"[\n{A}\n{B}\n]", ["invalid_json"]),
        (f"[\n{A}}},\n{B}\n]", ["invalid_json"]),
        (f'{{\n  "x": 1}},\n  "steps": [\n    {A}\n  ]\n}}\n{PRETTY_B}', ["invalid_json", "b"]),
        (f"{PRETTY_A[:-1]}{PRETTY_B}", ["invalid_json", "b"]),
    ],
)
def test_outcomes(content, expected):
    assert outcome(content) == expected


def test_an_error_inside_a_document_names_its_own_line():
    [_, bad] = read(f'{A}\n{{\n  "tool": "b",\n  "arguments": oops\n}}')
    assert "not valid JSON at line 4" in bad.problem.message


def test_json_lines_stream():
    pipe = Pipe(line + "\n" for line in [A, "nonsense", A[:-1], B, B])
    proposals = read_proposals(io.BufferedReader(pipe), "stdin")
    assert [len(pipe.lines) for _ in proposals] == [4, 3, 2, 1, 0]


@pytest.mark.parametrize("indent", [None, 1])
def test_the_size_limit_is_for_each_proposal(indent):
    calls = [{"tool": "a", "arguments": {"text": "x" * 100_000}}] * 100
    assert outcome(json.dumps(calls, indent=indent)) == ["a"] * 100


def test_an_endless_line_is_refused_and_skipped():
    assert outcome(f"{A}{' ' * LARGEST_DOCUMENT}{A}\n{B}") == ["too_large", "b"]


def test_utf_16_is_named():
    with pytest.raises(ConfigurationError, match="save it as UTF-8"):
        read(A.encode("utf-16"))


@settings(max_examples=500)
@given(st.lists(st.sampled_from([A, "\n", "\n", "```", "<think>", "<tool_call>", *'{}[]",: x'])))
def test_no_file_raises_or_passes_in_silence(fragments):
    text = "".join(fragments) + "x"
    assert read(text) or "[]" in "".join(text.split())
