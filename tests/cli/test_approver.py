"""The prompt on a real terminal, while proposals arrive on stdin."""

import fcntl
import json
import os
import select
import subprocess
import termios

import pytest

from support import FUMEHOOD, json_lines, listing, write


@pytest.fixture
def converse(workspace, log):
    def run(calls, answers, *options, typed_ahead=b""):
        ours, theirs = os.openpty()
        os.write(ours, typed_ahead)
        words = [
            "run",
            "--workspace",
            workspace,
            "--audit",
            log,
            "--policy",
            "coding",
            *options,
            "-",
        ]
        process = subprocess.Popen(
            [FUMEHOOD, *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(2, termios.TIOCSCTTY, 0),
        )
        with process:
            for tool, arguments in calls:
                process.stdin.write(
                    json.dumps({"tool": tool, "arguments": arguments}).encode() + b"\n"
                )
            process.stdin.close()
            screen = b""
            for count, answer in enumerate(answers, 1):
                while screen.count(b"? [y/N") < count:
                    assert select.select([ours], [], [], 30)[0], screen
                    screen += os.read(ours, 4096)
                os.write(ours, answer.encode() + b"\n")
            printed = process.stdout.read().decode()
        os.close(ours)
        os.close(theirs)
        return screen.decode(), printed

    return run


def test_once_no_and_for_the_session(converse, workspace):
    lines = ["touch a", "touch b \x1b[2K", "echo >> c", "echo >> c"]
    screen, printed = converse(
        [("run_terminal", {"cmd": line}) for line in lines],
        ["what", "y", "n not that one", "s"],
        *["--json", "--approver", "terminal"],
    )
    assert "not that one" in json_lines(printed)[1]["findings"][0]["message"]
    assert (listing(workspace), (workspace / "c").read_text()) == (["a", "c"], "\n\n")
    assert r"touch b \u001b[2K" in screen
    assert "\x1b" not in screen


def test_overwrite_offers_no_session_and_ignores_typing_ahead(converse, workspace):
    note = write(workspace / "a.md", "old")
    call = ("create_note", {"filename": "a.md", "content": "new"})
    screen, _ = converse([call], ["s", ""], typed_ahead=b"y\n")
    assert "for this session" not in screen
    assert note.read_text() == "old"


def test_json_asks_nobody_by_default(converse):
    _, printed = converse([("run_terminal", {"cmd": "true"})], [], "--json")
    assert json_lines(printed)[0]["findings"][0]["code"] == "no_approver"
