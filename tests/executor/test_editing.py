"""edit_file, and reading a part of a file."""

import json
import re
import sys
import threading

import pytest

from support import SECRET, codes, write

SOURCE = "def area(side):\n\treturn side + side\n\ndef edge(side):\n\treturn side\n"
TOOLS = {"session": {"mode": "auto", "tools": ["edit_file", "read_file"]}}


@pytest.fixture
def hood(supervisor):
    return supervisor(TOOLS)


def edit(hood, old, new, **more):
    return hood.call("edit_file", {"path": "a.py", "old": old, "new": new, **more})


def read(hood, **arguments):
    return hood.call("read_file", {"path": "a.txt", **arguments})


@pytest.mark.parametrize("frame", ["{}", "\ufeff{}", "one\r\n{}\r\nno end", f"key={SECRET}\n{{}}"])
def test_edit_changes_only_the_match(supervisor, workspace, frame):
    file = write(workspace / "a.py", frame.format("tea é"))
    result = edit(supervisor(TOOLS, secrets=[SECRET]), "tea", r"\1 $0")
    assert result.value == {"path": "a.py", "replaced": 1}
    assert file.read_bytes() == frame.format(r"\1 $0 é").encode()


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc\r\n"),
        ("a\r\nb\r\n", "a", "x\ny", "x\r\ny\r\nb\r\n"),
        ("a\r\nb\r\n", "a\r\nb", "x\r\ny", "x\r\ny\r\n"),
        ("a\nb\r\nc\nd\r\n", "b\nc\n", "B\nC\n", "a\nB\r\nC\nd\r\n"),
        ("a\r\nb\r\n", "a\r\n", "a\n", "a\nb\r\n"),
    ],
)
def test_edit_keeps_the_files_line_endings(hood, workspace, before, old, new, after):
    (workspace / "a.py").write_bytes(before.encode())
    assert edit(hood, old, new).status == "executed"
    assert (workspace / "a.py").read_bytes() == after.encode()


def test_edits_lose_no_line_that_another_program_appends(hood, workspace):
    file = write(workspace / "a.py", "count 0\n")
    stop, appended = threading.Event(), []

    def append():
        while not stop.wait(0.3 if len(appended) % 50 == 49 else 0.002) and len(appended) < 20_000:
            appended.append(f"line {len(appended)}")
            with file.open("a") as stream:
                stream.write(appended[-1] + "\n")

    thread = threading.Thread(target=append)
    thread.start()
    count = 0
    while count < 10 or len(appended) < 100:
        count += edit(hood, f"count {count}\n", f"count {count + 1}\n").status == "executed"
    stop.set()
    thread.join()
    first, *rest = file.read_text().splitlines()
    assert (first, sorted(rest)) == (f"count {count}", sorted(appended))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of a file's writers")
def test_edit_is_refused_while_a_program_has_the_file_open_for_writing(hood, workspace):
    file = write(workspace / "a.py", "one\n")
    with file.open("a") as stream:
        assert edit(hood, "one", "two").status == "failed"
        stream.write("later\n")
    assert edit(hood, "one", "two").status == "executed"
    assert file.read_text() == "two\nlater\n"


def test_several_matches_are_named_or_all_replaced(hood, workspace):
    file = write(workspace / "a.py", SOURCE)
    assert "2 matches, at lines 2, 5" in edit(hood, "return", "yield").error
    assert file.read_text() == SOURCE
    assert edit(hood, "return", "yield", replace_all=True).value["replaced"] == 2
    assert file.read_text() == SOURCE.replace("return", "yield")


def test_overlapping_matches_are_ambiguous(hood, workspace):
    file = write(workspace / "a.py", "a\na\na\n")
    assert "2 matches" in edit(hood, "a\na\n", "b\n").error
    assert file.read_text() == "a\na\na\n"


@pytest.mark.parametrize(
    ("old", "advice"),
    [("    return side + side", "Only spaces, tabs"), ("\treturn side + size", "nearest text")],
)
def test_quote_in_a_failed_edit_succeeds_next_time(hood, workspace, old, advice):
    file = write(workspace / "a.py", SOURCE)
    error = edit(hood, old, "\treturn side * side").error
    assert advice in error
    quote = json.loads(error.partition("From line 2, the file has: ")[2])
    assert edit(hood, quote, "\treturn side * side").status == "executed"
    assert file.read_text() == SOURCE.replace("+", "*")


@pytest.mark.parametrize(
    ("data", "old", "reason"),
    [
        (b"one\n", "zzz", "Nothing in the file is like it"),
        (b"new\n", "new", "are the same"),
        ("one 茶".encode("gbk"), "one", "UTF-8"),
        ("one".encode("utf-16"), "o", "UTF-8"),
    ],
)
def test_failed_edit_says_why_and_changes_nothing(hood, workspace, data, old, reason):
    (workspace / "a.py").write_bytes(data)
    assert reason in edit(hood, old, "new").error
    assert (workspace / "a.py").read_bytes() == data


def test_edit_needs_an_existing_file_in_the_workspace(hood, workspace):
    outside = write(workspace.parent / "b.py", "one")
    assert "No such file" in edit(hood, "one", "two").error
    assert not (workspace / "a.py").exists()
    assert codes(edit(hood, "one", "two", path="../b.py")) == ["path_traversal"]
    assert outside.read_text() == "one"


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"limit": 1}, "one\r\n"),
        ({"offset": 2, "limit": 1}, "twö\n"),
        ({"offset": 2}, "twö\nthree"),
        ({"offset": 3, "limit": 9}, "three"),
    ],
)
def test_range_is_whole_lines_as_they_stand(hood, workspace, arguments, text):
    write(workspace / "a.txt", "\ufeffone\r\ntwö\nthree")
    assert read(hood, **arguments).value == text


@pytest.mark.parametrize("text", ["one\ntwo", "one\ntwo\n"])
def test_offset_past_the_end_gives_the_length(hood, workspace, text):
    write(workspace / "a.txt", text)
    assert "the file has 2 lines" in read(hood, offset=3).error


def test_file_above_the_output_limit_is_read_by_following_the_notes(supervisor, workspace):
    text = "".join(f"line {number}\n" for number in range(1000))
    write(workspace / "a.txt", text)
    hood = supervisor(TOOLS | {"sandbox": {"max_output": 5000}})
    assert "offset and limit" in read(hood).error
    parts = [read(hood, offset=1)]
    while offset := parts[-1].stderr.partition("go on with offset=")[2]:
        parts.append(read(hood, offset=int(offset)))
    assert len(parts) > 1
    assert "".join(part.value for part in parts) == text


def test_range_far_into_a_file(hood, workspace):
    write(workspace / "a.txt", "".join(f"{number}\n" for number in range(1, 500_001)))
    assert read(hood, offset=499_999).value == "499999\n500000\n"


def test_line_above_the_output_limit_is_read_by_following_the_notes(supervisor, workspace):
    line = "".join(f"茶{number}" for number in range(2000))
    write(workspace / "a.txt", line)
    hood = supervisor(TOOLS | {"sandbox": {"max_output": 5000}})
    parts = [read(hood, offset=1)]
    while rest := re.search(r"column=(\d+)", parts[-1].stderr):
        parts.append(read(hood, column=int(rest[1])))
    assert "".join(part.value.strip(".") for part in parts) == line
    assert f"has {len(line)} characters" in read(hood, column=len(line) + 2).error


def test_column_inside_a_secret_does_not_show_its_rest(supervisor, workspace):
    write(workspace / "a.txt", f"{SECRET} end")
    assert SECRET[1:] in read(supervisor(TOOLS), column=2).value
    assert SECRET[1:] not in read(supervisor(TOOLS, secrets=[SECRET]), column=2).value
