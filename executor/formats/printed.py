"""Calls in the syntaxes that open models print. `text.py` finds where one starts.

Families share syntaxes and differ in the markers around them. So the markers name the family, for
the reply, and what follows them chooses the reader.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from fumehood.executor.formats import plain
from fumehood.executor.formats.cursor import Cursor
from fumehood.executor.formats.printed_literals import gemma_value, python_calls
from fumehood.executor.formats.proposal import Proposal, make_proposal, unreadable
from fumehood.executor.formats.strict_json import JsonError, object_of

NAME = r"[\w.-]{1,200}+"
# A tag's prefix, such as `minimax:`.
_OWNER = r"(?:\w{1,20}[:|]|｜DSML｜[ ]?)?"
_WORD = r"(?i:(?:tool|function)[_▁]?calls?)"
_OPENS = rf"""
    <{_OWNER}(?:[a-z]{{1,20}}_)?{_WORD}> | <｜DSML｜[ ]?calls>
  | <[|｜]{_WORD}(?:[_▁](?:section_)?(?:begin|start))?[|｜]?> | <start_function_call>
  | <\|(?:python_tag|python_start|START_ACTION|action_start(?:\|>\s?<\|plugin)?)\|>
  | \[TOOL_CALLS\] | function[ ]call<\|role_sep\|> | \bfunctools(?=\[\s*+\{{)
"""
_CLOSES = rf"""
    </{_OWNER}(?:[a-z]{{1,20}}_)?{_WORD}> | </｜DSML｜[ ]?calls> | <tool_call\|>
  | <[|｜]{_WORD}[_▁](?:section_)?end[|｜]> | <end_function_call>
  | <\|(?:python_end|END_ACTION|action_end|call)\|>
"""
_FUNCTION = "<function="
_INVOKE = rf"<{_OWNER}(?:invoke|function)\s++name\s*+="
_HARMONY = (
    r"(?:<\|channel\|>\w++\s*+)?\bto="
    r"(?=[\w.-]++\s*+(?:\w++\s*+)?<\|(?:channel|constrain|message)\|>)"
)
PYTHON_LIST = rf"\[\s*+{NAME}\(\s*+(?:\w++\s*+=(?!=)|\)\s*+[,\]](?!\())"
# START matches where a call starts. FRAGMENT matches a part of a call that stands outside one.
START = rf"(?x:{_OPENS})|{_FUNCTION}|{_INVOKE}|{_HARMONY}"
FRAGMENT = rf"""(?x:{_CLOSES} | <{_OWNER}arg_key> | <parameter= | \[ARGS\] | <｜tool▁sep｜>
    | <\|tool_call_argument_begin\|> | <{_OWNER}param(?:eter)?\s?name=(?=")(?!"\w++"\s++value=) )"""
# The first of these keys that occurs in a call's opening markers names the model's family.
_FAMILIES = {
    "DSML": "deepseek-dsml",
    "▁": "deepseek",
    "[TOOL_CALLS]": "mistral",
    "python_tag": "llama3",
    "python_start": "llama4",
    "minimax": "minimax",
}


def read_printed(text: str, start: int) -> tuple[list[Proposal], int]:
    """The calls that begin at `start`, and the position after them.

    Nothing is read after a broken call, since what follows may be the inside of a string.
    """
    cursor = Cursor(text, start)
    while cursor.take(f"(?x:{_OPENS})"):
        pass
    markers = text[start : cursor.position]
    syntax = next((each for each in _SYNTAXES if cursor.sees(each[0])), None)
    if cursor.sees("<｜DSML"):
        markers += "DSML"
    family = next((name for mark, name in _FAMILIES.items() if mark in markers), None)
    format = family or (syntax[1] if syntax else "hermes")
    raw = text[start : start + 2000]
    try:
        if syntax is None:
            raise cursor.missing("a call after its marker")
        calls = [*syntax[2](cursor, lambda *parts: make_proposal(format, raw, *parts))]
    except JsonError as error:
        rejection = unreadable(error.code, f"{error}; nothing after this call was read", raw)
        return [replace(rejection, format=format)], len(text)
    while cursor.take(f"(?x:{_CLOSES})|<｜tool_sep｜>"):
        pass
    # Where no marker names the family, the keys of the JSON may.
    calls = [replace(c, format=format) if family or c.format == "plain" else c for c in calls]
    return calls, cursor.position


# A function that makes a proposal from a call's id, name and arguments.
_Make = Callable[[object, object, object], Proposal]


def _with_texts(make: _Make, name: str, pairs: list[tuple[str, Any]], typed: set[str]) -> Proposal:
    """Only the tool's schema can say whether `5` is a number, except for the `typed` keys."""
    texts = frozenset(key for key, _ in pairs) - typed
    return replace(make(None, name, object_of(pairs)), _untyped=texts)


def _value(cursor: Cursor, tag: str, opening: str, ending: str) -> str:
    """A value may hold its own closing tag. It ends where the next argument or `ending` follows."""
    value = cursor.until(rf"</{tag}>(?=\s*+(?:{opening}|{ending}))", "the end of an argument")
    if re.search(rf"(?m)^(?:{opening})|</{tag}>\s*+<[^/]", value):
        raise JsonError("ambiguous_proposal", "an argument is not closed before the next begins")
    return value


def _function(cursor: Cursor, make: _Make) -> Iterator[Proposal]:
    name = cursor.expect(f"{_FUNCTION}({NAME})>", "<function=NAME>")[1]
    if cursor.sees(r"\{"):
        call = make(None, name, cursor.json())
    else:
        pairs = []
        while key := cursor.take(r"<parameter=([^<>\n]++)>"):
            value = _value(cursor, "parameter", "<parameter=", "</function>")
            pairs.append((key[1], value.removeprefix("\n").removesuffix("\n")))
        call = _with_texts(make, name, pairs, set())
    cursor.expect("</function>", "<parameter=NAME> or </function>")
    yield call


def _invoke(cursor: Cursor, make: _Make) -> Iterator[Proposal]:
    name = cursor.expect(rf"""{_INVOKE}\s*+["']?({NAME})["']?\s*+>""", "the tool's name")[1]
    tag, ending = rf"{_OWNER}param(?:eter)?", rf"</{_OWNER}(?:invoke|function)>"
    pairs, typed = [], set()
    while key := cursor.take(
        rf"""<{tag}\s++name=["']?([^"'<>\n]++)["']?(?: string="(true|false)")?\s*+>"""
    ):
        if key[2] == "false" or cursor.take(r"<!\[CDATA\["):
            value = cursor.json() if key[2] else cursor.until(r"\]\]>", "the end of CDATA")
            cursor.expect(f"</{tag}>", "the end of an argument")
        else:
            value = _value(cursor, tag, rf"<{tag}\s++name=", ending)
        pairs.append((key[1], value))
        if key[2]:
            typed.add(key[1])
    cursor.expect(ending, "an argument or the end of the call")
    yield _with_texts(make, name, pairs, typed)


def _keys_and_values(cursor: Cursor, make: _Make) -> Iterator[Proposal]:
    name = cursor.expect(rf"({NAME})(?:\s*+<tool_sep>)?", "the tool's name")[1]
    pairs = []
    opening, ending = f"<{_OWNER}arg_key>", f"</{_OWNER}tool_call>"
    while key := cursor.take(rf"{opening}([^<>\n]++)</{_OWNER}arg_key>"):
        cursor.take(rf"<{_OWNER}arg_type>\w++</{_OWNER}arg_type>")
        cursor.expect(f"<{_OWNER}arg_value>", "<arg_value>")
        pairs.append((key[1], _value(cursor, f"{_OWNER}arg_value", opening, ending)))
    cursor.expect(ending, "<arg_key> or </tool_call>")
    yield _with_texts(make, name, pairs, set())


def _deepseek(cursor: Cursor, make: _Make) -> Iterator[Proposal]:
    if fenced := cursor.take(rf"function<｜tool▁sep｜>({NAME})\s*+```(?:json)?"):
        call = make(None, fenced[1], cursor.json())
        cursor.expect("```", "the end of the fence")
    else:
        call = make(None, cursor.expect(f"({NAME})<｜tool▁sep｜>", "a name")[1], cursor.json())
    cursor.expect("<｜tool▁call▁end｜>", "the end of the call")
    yield call


def _kimi(cursor: Cursor, make: _Make) -> Iterator[Proposal]:
    label = cursor.expect(rf"((?:functions\.)?({NAME}):\d++)", "functions.NAME:NUMBER")
    cursor.expect(r"<\|tool_call_argument_begin\|>", "the arguments' marker")
    call = make(label[1], label[2], cursor.json())
    cursor.expect(r"<\|tool_call_end\|>", "the end of the call")
    yield call


def _mistral(cursor: Cursor, make: _Make) -> Iterator[Proposal]:
    label = cursor.expect(rf"({NAME})(?:\[CALL_ID\](\w++))?(?:\[ARGS\])?", "the tool's name")
    yield make(label[2], label[1], cursor.json())


def _harmony(cursor: Cursor, make: _Make) -> Iterator[Proposal]:
    header = cursor.until(r"<\|message\|>", "its message")
    if "<|channel|>analysis" in header:
        raise JsonError("ambiguous_proposal", "the call is in the analysis channel; use commentary")
    name = re.search(rf"\bto=functions\.({NAME})", header)
    if not name:
        raise JsonError("unsupported_call", "only tools under `functions` can be called")
    yield make(None, name[1], cursor.json())


def _gemma(cursor: Cursor, make: _Make) -> Iterator[Proposal]:
    name = cursor.expect(rf"call:({NAME})(?=\{{)", "call:NAME{")[1]
    call = make(None, name, gemma_value(cursor))
    cursor.expect(f"(?x:{_CLOSES})", "the end of the call")
    yield call


def _python(cursor: Cursor, make: _Make) -> Iterator[Proposal]:
    while True:
        yield from (make(None, *each) for each in python_calls(cursor))
        if not cursor.sees(rf"{NAME}\(\s*+(?:\w++=|\))"):
            return


def _json(cursor: Cursor, _: _Make) -> Iterator[Proposal]:
    while True:
        value = cursor.json()
        for call in value if isinstance(value, list) and value else [value]:
            yield plain.read_printed_call(call)
        if not cursor.take(r'[;,]?\s*+(?=\{\s*+")'):
            return


# What each syntax starts with, its usual family, and its reader.
_SYNTAXES: list[tuple[str, str, Callable[[Cursor, _Make], Iterator[Proposal]]]] = [
    (_FUNCTION, "qwen3-coder", _function),
    (_INVOKE, "minimax", _invoke),
    (_HARMONY, "harmony", _harmony),
    (rf"\[?\s*+{NAME}\(", "llama4", _python),
    (r"[\[{]", "hermes", _json),
    ("call:", "gemma", _gemma),
    (f"{NAME}<｜tool▁sep｜>", "deepseek", _deepseek),
    (rf"{NAME}:\d", "kimi", _kimi),
    (rf"{NAME}\s*+(?:\[CALL_ID\]|\[ARGS\]|\{{)", "mistral", _mistral),
    (rf"{NAME}\s*+(?:<{_OWNER}arg_key>|<tool_sep>|</{_OWNER}tool_call>)", "glm", _keys_and_values),
]
