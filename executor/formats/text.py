"""Finds the calls in a model's text: in <tool_call> tags and in code fences.

One pass from left to right. Whatever opens first owns the text up to its own end, so a tag inside
a string, a thought, a tool's response or a fence of code is never seen.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from fumehood.executor.formats import hermes
from fumehood.executor.formats.proposal import Proposal, unreadable
from fumehood.executor.formats.strict_json import JsonError, decode

# What to make of a JSON value in a fence, where it may be a call or mere data.
ValueReader = Callable[[Any], Iterable[Proposal]]

# A string ends with its line at the latest, so a match never fails late and is never tried again.
STRING = r'"(?:[^"\\\n]++|\\.)*+(?P<quote>")?'
_THOUGHT_TAGS = r"(?i:(?:\w{1,20}[:_])?(?:think|thinking|thought|reasoning|scratchpad))"
# How model families open and close their reasoning, where it is not with a pair of tags.
_THOUGHTS = {
    "[THINK]": "[/THINK]",
    "<|channel|>analysis": "<|end|>",
    "<|channel>thought": "<channel|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "\u25c1think\u25b7": "\u25c1/think\u25b7",
}
# Harmony ends every kind of message with <|end|>, so there it does not show a thought before it.
_THOUGHT_ENDS = [end for end in _THOUGHTS.values() if end != "<|end|>"]
_OPENING = rf"""
    (?P<mention>`</?\w++>`(?!`))
  | (?P<tag>(?<!`)<tool_call>)
  | <(?P<aside>{_THOUGHT_TAGS}|tool_response|tool_result|tools)(?:[ ][^<>\n]*+)?>
  | (?P<turn><\|im_start\|>(?!assistant))
  | (?P<thought>{"|".join(map(re.escape, _THOUGHTS))})
  | (?P<end_of_thought></{_THOUGHT_TAGS}>|{"|".join(map(re.escape, _THOUGHT_ENDS))})
  | (?P<fence>`{{3,}}+|^~{{3,}}+)[ ]?(?P<language>[\w+-]*+)
"""
_CALL_START = r"""\{\s*+["'](?:tool|tool_call|name["']\s*+:[^,{]*+,\s*+["']arg(?:ument)?s)["']"""
MARKUP = re.compile(_OPENING, re.VERBOSE | re.MULTILINE)
_MARKUP_OR_CALL = re.compile(rf"{_OPENING} | ^(?:\[\s*+)?{_CALL_START}", re.VERBOSE | re.MULTILINE)
_ENDING = re.compile(rf"{STRING}|</tool_call>|`{{3,}}+|~{{3,}}+")
_CALL_KEY = re.compile(r"""["'](?:tool|tool_calls?|arguments|functionCall|tool_use)["']""")
_LEADING_NAME = re.compile(r'\s*+\{\s*+"(?:name|tool)"\s*+:\s*+"([\w.-]{1,200})"')
_JSON_LANGUAGES = ("", "json", "jsonl", "ndjson", "jsonc", "json5", "tool_call", "tool", "xml")


class _Block(NamedTuple):
    """A piece of text that may hold calls."""

    kind: str  # tag, fence or bare
    line: int
    body: str
    closed: bool = True


def calls_in_text(
    text: str, read_value: ValueReader, first_line: int = 1
) -> Iterator[tuple[int, Proposal]]:
    """Each proposal, with the line where its tag or fence opens."""
    for block in _blocks(text, first_line):
        for proposal in _calls_in_block(block, read_value):
            yield block.line, proposal


def _blocks(text: str, line: int, *, in_fence: bool = False) -> list[_Block]:
    blocks: list[_Block] = []
    position = counted = 0
    while found := _MARKUP_OR_CALL.search(text, position):
        line += text.count("\n", counted, found.start())
        counted, position = found.span()
        if found["mention"]:
            continue
        if found["aside"]:
            position = _after(text, position, f"</{found['aside']}>")
        elif found["thought"]:
            position = _after(text, position, _THOUGHTS[found["thought"]])
        elif found["turn"]:
            position = _after(text, position, "<|im_end|>")
        elif found["end_of_thought"]:
            blocks.clear()  # Some chat templates put the opening tag in the prompt.
        elif found["tag"]:
            body, position, closed = _body(text, position, "</tool_call>")
            blocks.append(_Block("tag", line, body, closed))
        elif found["fence"]:
            body, position, closed = _body(text, position, found["fence"])
            if found["language"].lower() not in _JSON_LANGUAGES or in_fence:
                continue
            if body.lstrip().startswith("<tool_call>"):
                blocks += _blocks(body, line, in_fence=True)
            elif body.lstrip().startswith(("{", "[")):
                blocks.append(_Block("fence", line, body, closed))
        else:
            position = _after(text, position, "\n")
            blocks.append(_Block("bare", line, text[counted:position]))
    return blocks


def _after(text: str, position: int, ending: str) -> int:
    found = text.find(ending, position)
    return len(text) if found < 0 else found + len(ending)


def _body(text: str, start: int, ending: str) -> tuple[str, int, bool]:
    """The text before the first `ending` outside a string, where to go on, and if there was one."""
    for token in _ENDING.finditer(text, start):
        if not token["quote"] and ending in token[0]:
            end = token.start() + token[0].rindex(ending)
            return text[start:end], end + len(ending), True
    return text[start:], len(text), False


def _calls_in_block(block: _Block, read_value: ValueReader) -> Iterator[Proposal]:
    if block.kind == "bare":
        advice = "a call amid prose may be a quotation; put it in a code fence or <tool_call> tags"
        yield _broken(block, "ambiguous_proposal", advice)
        return
    try:
        values = decode(block.body, block.line)
    except JsonError as error:
        if block.kind == "tag" or _CALL_KEY.search(block.body):
            yield _broken(block, error.code, str(error))
        return
    for value in values:
        for proposal in hermes.read_tag(value) if block.kind == "tag" else read_value(value):
            if block.closed:
                yield proposal
            else:
                message = f"the {block.kind} around the call is never closed; send it again"
                yield proposal.refused(message, "incomplete_call")


def _broken(block: _Block, code: str, message: str) -> Proposal:
    name = _LEADING_NAME.match(block.body)
    rejection = unreadable(code, message, block.body, name[1] if name else "")
    return replace(rejection, format="hermes" if block.kind == "tag" else "plain")
