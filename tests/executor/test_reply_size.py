"""Replies are written for a model: short, clean, and open about what they leave out."""

import base64
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fumehood import Proposal, tool
from fumehood.executor.formats.excerpts import Excerpt, as_displayed, within
from fumehood.executor.formats.known import FORMATS
from support import SECRET, logged_calls, write

SMALL = {"extends": "agent", "session": {"max_reply": 4000}}
GAP = r"\[\.\.\. (\d+) bytes are left out \(lines (\d+) to (\d+)\)\. .*\]\n"


def proposal(format, name, arguments):
    named, text = {"name": name, "arguments": arguments}, json.dumps(arguments)
    return {
        "plain": named,
        "openai": {"id": "1", "type": "function", "function": named | {"arguments": text}},
        "openai-responses": named | {"type": "function_call", "call_id": "1", "arguments": text},
        "anthropic": {"type": "tool_use", "id": "1", "name": name, "input": arguments},
        "gemini": {"functionCall": {"name": name, "args": arguments}},
        "ollama": {"function": named},
        "mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": named},
        "hermes": f"<tool_call>{json.dumps(named)}</tool_call>",
    }.get(format) or Proposal(name, arguments, "1", format=format)


def replies(hood, name, **arguments):
    for format in FORMATS:
        (result,) = hood.submit(proposal(format, name, arguments))
        reply = result.reply()
        yield format, reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False)


def terminal(hood, line):
    return hood.call("run_terminal", {"cmd": line})


@pytest.mark.parametrize("filler", ["seq 300000", """yes '"<é\\' | head -n 20000"""])
def test_both_ends_of_a_long_run_fit_in_every_format(supervisor, filler):
    line = f"echo FIRST; {filler}; echo LAST; echo REASON >&2; exit 1"
    for format, reply in replies(supervisor(SMALL), "run_terminal", cmd=line):
        assert 2000 < len(reply.encode()) <= 4000, format
        assert all(part in reply for part in ("FIRST", "LAST", "REASON", "left out")), format


def test_rejection_fits_too(supervisor):
    arguments = {f"key{number}" * 50: 1 for number in range(300)}
    for format, reply in replies(supervisor(SMALL), "read_file", **arguments):
        assert len(reply.encode()) <= 4000, format
        assert "missing_required" in reply or "additional_properties" in reply


def test_gap_names_the_lines_to_ask_for(supervisor, workspace):
    write(workspace / "a.txt", "".join(f"{number}\n" for number in range(1, 5001)))
    result = supervisor(SMALL).call("read_file", {"path": "a.txt", "offset": 100})
    before, first, last, after = re.search(rf"(\d+)\n{GAP}(\d+)", result.text).group(1, 3, 4, 5)
    assert (int(first), int(last)) == (int(before) + 1, int(after) - 1)
    assert "offset" in result.text
    assert len(result.value.splitlines()) == 4901


@given(st.text("ab\n", min_size=101, max_size=300), st.integers(0, 100))
def test_excerpt_counts_what_it_drops(text, room):
    head, missing, _, _, tail = re.split(GAP, within(Excerpt(text), room, "Ask."))
    kept = len(text) - int(missing)
    assert kept <= room
    assert text.endswith(tail)
    assert head.removesuffix("\n") == text[: kept - len(tail)].removesuffix("\n")


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("\x1b[1;31mred\x1b[0m", "red"),
        ("\x1b]0;title\x07text", "text"),
        ("10%\r50%\r100%\ndone\r\n", "100%\ndone\n"),
        ("wait\x1b[2K\x1b[Gdone", "done"),
        ("a 1\nb 1\n\x1b[2Aa 2\nb 2\n", "a 2\nb 2\n"),
        ("-\b|\bok", "ok"),
    ],
)
def test_output_as_a_terminal_would_leave_it(printed, shown):
    assert as_displayed(printed).head == shown


def test_only_the_reply_is_cleaned_and_it_says_so(supervisor):
    result = terminal(supervisor("agent"), r"printf '\033[32m10%%\r100%%\033[0m'")
    assert result.stdout == "\x1b[32m10%\r100%\x1b[0m"
    notice, _, text, _ = result.text.splitlines()
    assert (notice, text) == ("Redrawn lines show their last state.", "100%")


def test_cleaning_does_not_put_a_secret_together(supervisor):
    line = rf"printf '{SECRET[:8]}\033[0m{SECRET[8:]}'"
    assert SECRET in terminal(supervisor("agent"), line).text
    assert SECRET not in terminal(supervisor("agent", secrets=[SECRET]), line).text


def test_traceback_has_only_the_tools_frames(supervisor):
    @tool(risk_level="low")
    def divide() -> float:
        """Fails."""
        return 1 / 0

    text = supervisor(tools=[divide]).call("divide").text
    assert "ZeroDivisionError" in text
    assert re.findall(r'File ".*", line \d+, in (\w+)', text) == ["divide"]


def test_picture_goes_back_whole_where_the_format_can_carry_it(supervisor, workspace, log):
    Image.effect_noise((100, 100), 64).save(workspace / "a.png")
    data = base64.b64encode((workspace / "a.png").read_bytes()).decode()
    blocks = {
        "plain": {"media_type": "image/png", "data": data},
        "anthropic": {"type": "base64", "media_type": "image/png", "data": data},
        "openai-responses": {"type": "input_image", "image_url": f"data:image/png;base64,{data}"},
        "gemini": {"inlineData": {"mimeType": "image/png", "data": data}},
        "gemini-interactions": {"type": "image", "mime_type": "image/png", "data": data},
        "mcp": {"type": "image", "data": data, "mimeType": "image/png"},
        "ollama": [data],
    }
    for format, reply in replies(supervisor(SMALL), "read_file", path="a.png"):
        assert (json.dumps(blocks[format]) if format in blocks else "cannot be shown") in reply
    assert "image/png" in str(logged_calls(log))
    assert data[:100] not in str(logged_calls(log))


LINE_GAP = r"\[\.\.\. (\d+) bytes are left out \(line (\d+), from column (\d+)\)\. [^]]*\]"


def test_very_long_line_is_read_whole_by_following_the_notes(supervisor, workspace):
    line = "".join(f"é{number}," for number in range(3000))
    write(workspace / "a.txt", f"first\n{line}\n")
    hood, column, seen = supervisor(SMALL), 1, ""
    while len(seen) < len(line):
        text = hood.call("read_file", {"path": "a.txt", "offset": 2, "column": column}).text
        shown, *gap = re.split(LINE_GAP, re.search(r"(?m)^\.*([é\d,].*)", text)[1])
        seen += shown
        column = int(gap[2]) if gap else None
    assert seen == line


def test_long_lines_do_not_push_short_ones_out():
    text = "".join(f"cell {number}\n{'x' * 50_000}\n" for number in range(4))
    shown = within(Excerpt(text), 4000, "Ask.")
    assert re.findall(r"cell \d", shown) == [f"cell {number}" for number in range(4)]
    assert len(shown) <= 4000


@given(st.lists(st.sampled_from([0, 30, 700, 5000, 40_000]), max_size=40))
def test_gaps_account_for_every_byte(lengths):
    text = "".join("x" * length + "\n" for length in lengths)
    shown = within(Excerpt(text), 4000, "Ask.")
    missing = sum(map(int, re.findall(r"(\d+) bytes are left out", shown)))
    assert len(re.sub(f"{LINE_GAP}|{GAP}", "", shown)) + missing == len(text)
