"""Calls as open models print them."""

import json
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import parse_proposals, tool
from support import codes

# How each family prints a call to `echo` whose one argument is `text`.
PRINTERS = {
    "qwen3-coder": lambda text: (
        f"<tool_call>\n<function=echo>\n<parameter=text>\n{text}\n</parameter>\n</function>\n"
        "</tool_call>"
    ),
    "glm": lambda text: (
        f"<tool_call>echo\n<arg_key>text</arg_key>\n<arg_value>{text}</arg_value>\n</tool_call>"
    ),
    "llama3": lambda text: f'<|python_tag|>{{"name": "echo", "parameters": {given_as(text)}}}',
    "llama4": lambda text: f"<|python_start|>[echo(text={text!r})]<|python_end|>",
    "deepseek": lambda text: (
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>echo<｜tool▁sep｜>{given_as(text)}"
        "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
    ),
    "deepseek-dsml": lambda text: (
        '<｜DSML｜function_calls>\n<｜DSML｜invoke name="echo">\n'
        f'<｜DSML｜parameter name="text" string="true">{text}</｜DSML｜parameter>\n'
        "</｜DSML｜invoke>\n</｜DSML｜function_calls>"
    ),
    "kimi": lambda text: (
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.echo:0"
        f"<|tool_call_argument_begin|>{given_as(text)}<|tool_call_end|><|tool_calls_section_end|>"
    ),
    "mistral": lambda text: f"[TOOL_CALLS]echo[CALL_ID]a1b2c3d4e[ARGS]{given_as(text)}",
    "harmony": lambda text: (
        f"<|channel|>commentary to=functions.echo <|constrain|>json<|message|>{given_as(text)}"
    ),
    "minimax": lambda text: (
        f'<minimax:tool_call><invoke name="echo"><parameter name="text">{text}</parameter>'
        "</invoke></minimax:tool_call>"
    ),
    "gemma": lambda text: f'<|tool_call>call:echo{{text:<|"|>{text}<|"|>}}<tool_call|>',
}
families = pytest.mark.parametrize("family", PRINTERS)
HERMES = '<tool_call>{"name": "other", "arguments": {}}</tool_call>'


def given_as(text):
    return json.dumps({"text": text})


def outcome(text):
    """The same, as bare text and in a message."""
    found = [
        [each.problem.code if each.problem else (each.tool, each.arguments) for each in proposals]
        for proposals in map(parse_proposals, (text, {"role": "assistant", "content": text}))
    ]
    assert found[0] == found[1]
    return found[0]


@families
@pytest.mark.parametrize("text", ["5", "  two\n lines\n", "é 字 'a' \"b\" \\n", "</think>", HERMES])
def test_an_argument_is_exact_and_never_read_for_calls(family, text):
    said = f"<think>No.</think>Yes.\n{PRINTERS[family](text)}{PRINTERS[family]('next')}"
    assert outcome(said) == [("echo", {"text": text}), ("echo", {"text": "next"})]
    assert {each.format for each in parse_proposals(said)} == {family}


@families
def test_a_call_that_is_cut_off_is_rejected_or_whole(family):
    whole = PRINTERS[family]("abc def")
    for end in range(whole.index("echo") + 30, len(whole)):
        found = outcome(whole[:end])
        assert found
        assert all(isinstance(each, str) or each == ("echo", {"text": "abc def"}) for each in found)


@families
@pytest.mark.parametrize(
    "aside",
    [
        "[THINK]{}[/THINK]",
        "<seed:think>{}</seed:think>",
        "<|channel|>analysis<|message|>{}<|end|>",
        "[TOOL_RESULTS]a[TOOL_CONTENT]{}[/TOOL_RESULTS]",
        "```python\n{}\n```",
    ],
)
def test_reasoning_results_and_code_hold_no_call(family, aside):
    assert outcome(aside.format(PRINTERS[family]("a")) + "Done.") == []


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (
            "[a(x=1, y=[-2.5, None, true]), b()]",
            [("a", {"x": 1, "y": [-2.5, None, True]}), ("b", {})],
        ),
        ('{"name": "a", "parameters": {}}; {"name": "b", "parameters": {}}', None),
        ("<tool_call>now\n</tool_call>", [("now", {})]),
        ("Try this:\n[a(x=1)]\nor not.", ["ambiguous_proposal"]),
        ("[a(x=open('f'))]", ["invalid_arguments"]),
        ("[a(x=1, x=2)]", ["duplicate_key"]),
        ("<|python_start|>[a(1)]", ["invalid_proposal"]),
        ("<|python_tag|>print 5", ["invalid_proposal"]),
        (
            "<function=a><parameter=x>1\n<parameter=y>2</parameter></function>",
            ["ambiguous_proposal"],
        ),
        ("<|channel|>analysis to=functions.a<|message|>{}", ["ambiguous_proposal"]),
        ("<|channel|>commentary to=browser.open<|message|>{}", ["unsupported_call"]),
        ("a <arg_key>x", ["invalid_proposal"]),
        (f'[TOOL_CALLS]a[ARGS]{{"x": "{HERMES}', ["invalid_json"]),
        ("[f(x) for x in y]", []),
        ("See [main()](a.md), and `[TOOL_CALLS]` too.", []),
        ('<object><param name="a" value="b"></object>', []),
    ],
)
def test_what_is_a_call(text, found):
    if found is None:
        assert [each.tool for each in parse_proposals(text)] == ["a", "b"]
    else:
        assert outcome(text) == found


@given(st.lists(st.sampled_from(PRINTERS["kimi"]("a").split("|")) | st.text("<>[]{}\"'(=a\n")))
def test_nothing_raises(pieces):
    for printer in PRINTERS.values():
        assert isinstance(parse_proposals(printer("|".join(pieces))[:-9]), list)


def test_the_schema_gives_a_bare_texts_type(supervisor):
    @tool(risk_level="low")
    def mix(text: str, n: int | None, on: bool, tags: list[str], unit: Literal["c", "f"] = "c"):
        """Give the arguments back."""
        return [text, n, on, tags]

    def call(**arguments):
        pairs = (f"<parameter={k}>\n{v}\n</parameter>" for k, v in arguments.items())
        return hood.submit(f"<function=mix>{''.join(pairs)}</function>")[0]

    hood = supervisor(tools=[mix])
    assert call(text="007", n="7", on="True", tags='["a"]').value == ["007", 7, True, ["a"]]
    refused = call(text="null", n="seven", on="true", tags="[]", unit="k")
    assert codes(refused) == ["any_of", "enum"]
    assert all(word in refused.reply() for word in ("<tool_response>", "integer", '\\"f\\"'))
