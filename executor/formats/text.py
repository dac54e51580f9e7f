"""Finds the calls in a model's text: in <tool_call> tags, code fences and each family's markers.

One pass from left to right. Whatever opens first owns the text up to its own end, so a tag inside
a string, a thought, a tool's response or a fence of code is never seen.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fumehood.executor.formats import plain, printed
from fumehood.executor.formats.proposal import Proposal, unreadable
from fumehood.executor.formats.strict_json import JsonError, decode

# A function that gives the calls in a fence's JSON value, which may also be mere data.
ValueReader = Callable[[Any], Iterable[Proposal]]

# A string ends with its line at the latest, so a match never fails late and is never tried again.
STRING = r'"(?:[^"\\\n]++|\\.)*+(?P<quote>")?'
_THOUGHT_TAGS = r"(?i:(?:\w{1,20}[:_|])?(?:think|thinking|thought|reasoning|scratchpad))"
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
# How model families open and close a tool's result, where it is not with a pair of tags.
_RESULTS = {
    "[TOOL_RESULTS]": "[/TOOL_RESULTS]",
    "<｜tool▁output▁begin｜>": "<｜tool▁output▁end｜>",
    "<|tool_response>": "<tool_response|>",
    "<|start_header_id|>ipython": "<|eot_id|>",
    "<|header_start|>ipython": "<|eot|>",
    "<|im_system|>": "<|im_end|>",
    "<|start|>functions.": "<|end|>",
}
_SKIPPED = _THOUGHTS | _RESULTS
_OPENING = rf"""
    (?P<mention>`(?:</?[\w|｜▁:=]++>|\[[A-Z_]++\])`(?!`))
  | (?P<tag>(?<!`)<tool_call>(?!\s*+(?:<[\w｜]|{printed.NAME}\s*+[<(])))
  | (?P<printed>(?<!`)(?-x:{printed.START}))
  | <(?P<aside>{_THOUGHT_TAGS}|tool_response|tool_result|function_results|tools)(?:[ ][^<>\n]*+)?>
  | (?P<turn><\|im_start\|>(?!assistant))
  | (?P<thought>{"|".join(map(re.escape, _SKIPPED))})
  | (?P<end_of_thought></{_THOUGHT_TAGS}>|{"|".join(map(re.escape, _THOUGHT_ENDS))})
  | (?P<fence>`{{3,}}+|^~{{3,}}+)[ ]?(?P<language>[\w+-]*+)
"""
_CALL_START = (
    r"""\{\s*+["'](?:tool|tool_call"""
    r"""|name["']\s*+:[^,{]*+,\s*+["'](?:arg(?:ument)?s|parameters))["']"""
)
MARKUP = f"(?mx){_OPENING}"
_MARKUP_OR_CALL = rf"""{MARKUP}
  | (?P<fragment>(?<!`){printed.FRAGMENT})
  | (?:^|(?<=[>\]]))(?:(?P<python>{printed.PYTHON_LIST})|(?:\[\s*+)?{_CALL_START})
"""
# Llama 3 puts a semicolon between its calls.
LLAMA_CALL = r'\{\s*+"name"[^,{]*+,\s*+"parameters"'
_ENDING = re.compile(rf"{STRING}|</tool_call>|`{{3,}}+|~{{3,}}+")
_CALL_KEY = re.compile(
    r"""["'](?:tool|tool_calls?|arguments|parameters|functionCall|tool_use)["']"""
)
_LEADING_NAME = re.compile(r'\s*+\{\s*+"(?:name|tool)"\s*+:\s*+"([\w.-]{1,200})"')
_JSON_LANGUAGES = ("", "json", "jsonl", "ndjson", "jsonc", "json5", "tool_call", "tool", "xml")


class _Block(NamedTuple):
    """A piece of text that may hold calls."""

    kind: str  # tag, fence, bare, fragment or printed
    line: int
    body: str
    closed: bool = True
    # The calls of a block whose kind is "printed".
    calls: Sequence[Proposal] = ()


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
    # Where the answer starts, for as long as nothing but thoughts has come before.
    answer: int | None = 0
    while found := re.compile(_MARKUP_OR_CALL).search(text, position):
        is_first = answer is not None and not text[answer : found.start()].strip()
        line += text.count("\n", counted, found.start())
        counted, position = found.span()
        answer = None
        if found["mention"]:
            continue
        if found["aside"]:
            position = _after(text, position, f"</{found['aside']}>")
            answer = position if is_first else None
        elif found["thought"]:
            position = _after(text, position, _SKIPPED[found["thought"]])
            answer = position if is_first else None
        elif found["turn"]:
            position = _after(text, position, "<|im_end|>")
        elif found["end_of_thought"]:
            blocks.clear()  # Some chat templates put the opening tag in the prompt.
            answer = position
        elif found["printed"]:
            calls, position = printed.read_printed(text, counted)
            blocks.append(_Block("printed", line, "", calls=calls))
        elif found["fragment"]:
            blocks.append(_Block("fragment", line, found[0]))
        elif found["tag"]:
            body, position, closed = _body(text, position, "</tool_call>")
            blocks.append(_Block("tag", line, body, closed))
        elif found["fence"]:
            body, position, closed = _body(text, position, found["fence"])
            if found["language"].lower() not in _JSON_LANGUAGES or in_fence:
                continue
            if re.match(printed.START, body.lstrip()):
                blocks += _blocks(body, line, in_fence=True)
            elif body.lstrip().startswith(("{", "[")):
                blocks.append(_Block("fence", line, body, closed))
        else:
            block = _whole_answer(text, counted, line, bool(found["python"])) if is_first else None
            if block:
                return [block]
            position = _after(text, position, "\n")
            blocks.append(_Block("bare", line, text[counted:position]))
    return blocks


def _whole_answer(text: str, start: int, line: int, is_python: bool) -> _Block | None:
    """A call with no marker counts only if it is all that the model says."""
    if not (is_python or re.compile(LLAMA_CALL).match(text, start)):
        return _Block("fence", line, text[start:]) if text.rstrip().endswith(("}", "]")) else None
    calls, end = printed.read_printed(text, start)
    is_all = re.compile(r"\s*+(?:<\|\w++\|>\s*+)?").fullmatch(text, end)
    return _Block("printed", line, "", calls=calls) if is_all else None


def _after(text: str, position: int, ending: str) -> int:
    found = text.find(ending, position)
    return len(text) if found < 0 else found + len(ending)


def _body(text: str, start: int, ending: str) -> tuple[str, int, bool]:
    """The text up to `ending` outside a string, the position after it, and whether it was found."""
    for token in _ENDING.finditer(text, start):
        if not token["quote"] and ending in token[0]:
            end = token.start() + token[0].rindex(ending)
            return text[start:end], end + len(ending), True
    return text[start:], len(text), False


def _calls_in_block(block: _Block, read_value: ValueReader) -> Iterator[Proposal]:
    if block.kind == "printed":
        yield from block.calls
        return
    if block.kind == "fragment":
        yield _broken(block, "invalid_proposal", f"{block.body} stands outside any call")
        return
    if block.kind == "bare":
        advice = "a call in prose may be a quotation; put it in a code fence or <tool_call> tags"
        yield _broken(block, "ambiguous_proposal", advice)
        return
    try:
        values = decode(block.body, block.line)
    except JsonError as error:
        if block.kind == "tag" or _CALL_KEY.search(block.body):
            yield _broken(block, error.code, str(error))
        return
    for value in values:
        for proposal in _calls_in_tag(value) if block.kind == "tag" else read_value(value):
            if block.closed:
                yield proposal
            else:
                message = f"the {block.kind} around the call is never closed; send it again"
                yield proposal.refused(message, "incomplete_call")


def _calls_in_tag(value: object) -> list[Proposal]:
    calls = value if isinstance(value, list) and value else [value]
    return [plain.read_call(call, "hermes", "name") for call in calls]


def _broken(block: _Block, code: str, message: str) -> Proposal:
    name = _LEADING_NAME.match(block.body)
    rejection = unreadable(code, message, block.body, name[1] if name else "")
    return replace(rejection, format="hermes" if block.kind in ("tag", "fragment") else "plain")
