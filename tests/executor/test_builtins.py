from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood.workspace.paths.files import open_beneath
from support import SECRET, codes, listing, write

EVERYTHING = {
    "session": {
        "mode": "auto",
        "tools": ["read_file", "write_file", "list_files", "search_docs", "create_note"],
    }
}


@pytest.mark.parametrize(
    ("expression", "value"),
    [("2+3*4", 14), ("(45 + 30) * 2 / 60", 2.5), (" -2 ** 2\n", -4), ("7 // 2 % 2", 1)],
)
def test_calc(hood, expression, value):
    assert hood.call("calc", {"expression": expression}).value == value


@pytest.mark.parametrize(
    "expression",
    ["", "2+", "x", "1j", "...", "()", "(1)(2)", "1 .e", "True", "(" * 300, "1" * 1001],
)
def test_calc_refuses_what_is_not_arithmetic(hood, expression):
    assert codes(hood.check("calc", {"expression": expression})) == ["invalid_expression"]


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("9**9**9**9", "too large"),
        ("1e308*10", "too large"),
        ("9**3000*9**3000", "too large"),
        ("1/0", "by zero"),
        ("(-1)**0.5", "not a real number"),
    ],
)
def test_calc_fails_clearly_and_the_next_call_works(hood, expression, reason):
    result = hood.call("calc", {"expression": expression})
    assert result.status == "failed"
    assert reason in result.error
    assert hood.call("calc", {"expression": "1"}).value == 1


def test_notes(hood, workspace):
    note = {"filename": "清单.md"}
    assert codes(hood.call("append_checklist", {**note, "item": "a"})) == ["file_not_found"]
    hood.call("create_note", {**note, "content": "标题"})
    hood.call("append_checklist", {**note, "item": "买菜"})
    assert hood.call("read_note", note).value == "标题\n- [ ] 买菜\n"
    assert hood.call("list_files").value == listing(workspace) == ["清单.md"]


def test_note_saved_on_windows(hood, workspace):
    (workspace / "a.md").write_bytes(b"\xef\xbb\xbfone\r\n")
    hood.call("append_checklist", {"filename": "a.md", "item": "two"})
    assert hood.call("read_note", {"filename": "a.md"}).value == "one\r\n- [ ] two\r\n"


@pytest.mark.parametrize(("tool", "key"), [("create_note", "filename"), ("write_file", "path")])
def test_overwriting_needs_approval_even_in_auto(supervisor, workspace, tool, key):
    note = write(workspace / "a.md", "long old text")
    arguments = {key: "a.md", "content": "new"}
    assert codes(supervisor(EVERYTHING).call(tool, arguments)) == ["no_approver"]
    assert note.read_text() == "long old text"
    supervisor(EVERYTHING, approver=lambda request: request.risk_level == "high").call(
        tool, arguments
    )
    assert note.read_text() == "new"


@pytest.mark.parametrize("change", ["file appears", "folder becomes a link"])
def test_change_between_check_and_use_fails_the_call(supervisor, workspace, change):
    write(workspace / "other/keep")

    def approve_after_meddling(_):
        if change == "file appears":
            write(workspace / "sub/a", "someone else's")
        else:
            (workspace / "sub").symlink_to("other")
        return True

    policy = {"session": {"mode": "confirm", "tools": ["write_file"]}}
    hood = supervisor(policy, approver=approve_after_meddling)
    assert hood.call("write_file", {"path": "sub/a", "content": "new"}).status == "failed"
    assert all(file.read_text() != "new" for file in workspace.glob("*/a"))


def test_open_beneath_refuses_parents_and_links(workspace, tmp_path):
    (workspace / "link").symlink_to(write(tmp_path / "outside"))
    for path in ("../outside", "link"):
        with pytest.raises(OSError, match=path):
            open_beneath(str(workspace), path, 0)


def test_files_are_written_listed_and_searched(supervisor, workspace):
    write(workspace / ".env", f"needle {SECRET}")
    (workspace / "binary").write_bytes(b"needle\0\xff")
    hood = supervisor(EVERYTHING)
    hood.call("write_file", {"path": "a/b/c.txt", "content": "hay\nA Needle here\n"})
    assert hood.call("list_files").value == ["binary", "a/b/c.txt"]
    assert hood.call("search_docs", {"q": "needle"}).value == [
        {"path": "a/b/c.txt", "line": 2, "text": "A Needle here"}
    ]
    assert "not UTF-8" in hood.call("read_file", {"path": "binary"}).error
    assert "No such file" in hood.call("read_file", {"path": "absent"}).error


def test_file_above_the_output_limit_is_refused_by_size(supervisor, workspace):
    write(workspace / "big", "x" * 2000)
    hood = supervisor({**EVERYTHING, "sandbox": {"max_output": 1000}})
    assert "has 2000 bytes" in hood.call("read_file", {"path": "big"}).error


def writer(supervisor, **sandbox):
    session = {"mode": "auto", "tools": ["write_file", "append_checklist", "search_docs"]}
    return supervisor({"session": session, "sandbox": sandbox}, approver=lambda _: True)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write_file", {"path": "a.md", "content": "n" * 9000}),
        ("write_file", {"path": "new/folder/b.md", "content": "n" * 9000}),
        ("write_file", {"path": "locked/a.md", "content": "n" * 9000}),
        ("append_checklist", {"filename": "a.md", "item": "n" * 9000}),
    ],
)
def test_write_without_room_changes_nothing(supervisor, workspace, tool, arguments):
    files = [write(workspace / name, "precious\n") for name in ("a.md", "locked/a.md")]
    files[1].parent.chmod(0o555)
    assert writer(supervisor, file_size=4096).call(tool, arguments).status == "failed"
    assert listing(workspace) == ["a.md", "locked", "locked/a.md"]
    assert [file.read_text() for file in files] == ["precious\n"] * 2
    assert writer(supervisor).call(tool, arguments).status == "executed"


def test_overwriting_keeps_the_mode_and_spares_other_names(supervisor, workspace):
    script, frozen = write(workspace / "a", "old", 0o750), write(workspace / "b", "old", 0o444)
    (workspace / "twin").hardlink_to(script)
    for name in "ab":
        writer(supervisor).call("write_file", {"path": name, "content": "new"})
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("new", 0o750)
    assert frozen.read_text() == (workspace / "twin").read_text() == "old"


@pytest.mark.parametrize("content", ["b\r\n", "\ufeffb\r\n"])
def test_overwriting_keeps_one_byte_order_mark(supervisor, workspace, content):
    table = write(workspace / "a.csv", "\ufeffa\r\n")
    writer(supervisor).call("write_file", {"path": "a.csv", "content": content})
    assert table.read_bytes() == b"\xef\xbb\xbfb\r\n"


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_file_in_another_encoding_is_named_and_left_alone(supervisor, workspace, encoding):
    before = ("待办事项\n" + "plain\n" * 2000).encode(encoding)
    (workspace / "a.md").write_bytes(before)
    hood = writer(supervisor)
    appended = hood.call("append_checklist", {"filename": "a.md", "item": "牛奶"})
    assert "a.md is not UTF-8" in appended.error
    assert (workspace / "a.md").read_bytes() == before
    assert "a.md was not searched in full" in hood.call("search_docs", {"q": "待办"}).stderr


def test_parallel_writes_share_a_new_folder(supervisor, workspace):
    hood = writer(supervisor)
    calls = [{"path": f"{n // 4}{'/d' * 30}/{n}", "content": "x"} for n in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert [each.error for each in pool.map(hood.call, ["write_file"] * 12, calls)] == [
            None
        ] * 12
