"""The terminal of `fumehood exec`, as a user has it: in tmux, under an interactive shell."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import termios
import threading

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood.profiles.escapes import DrawingOnly, Screen
from support import FUMEHOOD, cli, eventually, is_running, need, write

# Like a coding agent, it reads keys raw, suspends itself, and draws again only on SIGCONT.
FULL_SCREEN = r"""
import os, signal, termios, tty
usual, count = termios.tcgetattr(0), 0
def draw(*_):
    global count
    count += 1
    tty.setraw(0)
    os.write(1, b"\x1b[?1049h\x1b[?1000h\x1b[2J\x1b[Hdrawn %d" % count)
signal.signal(signal.SIGCONT, draw)
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b" %dx%d" % tuple(os.get_terminal_size())))
draw()
while (key := os.read(0, 1)) != b"q":
    if key == b"c":
        os.abort()
    termios.tcsetattr(0, termios.TCSANOW, usual)
    os.kill(0, signal.SIGTSTP)
"""


class Pane:
    def __init__(self, socket):
        self._socket = socket

    def tmux(self, *words):
        command = ["tmux", "-f", os.devnull, "-S", self._socket, *map(str, words)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def type(self, *keys):
        self.tmux("send-keys", *keys)

    def fact(self, name):
        return self.tmux("display", "-p", f"#{{{name}}}").strip()

    def text(self):
        return self.tmux("capture-pane", "-p", "-J")

    def wait_for(self, pattern):
        with contextlib.suppress(AssertionError):
            eventually(lambda: re.search(pattern, self.text(), re.M))
        assert re.search(pattern, self.text(), re.M), self.text()

    def settings(self):
        with open(os.open(self.fact("pane_tty"), os.O_RDONLY | os.O_NOCTTY)) as terminal:
            return termios.tcgetattr(terminal)

    def command(self):
        return psutil.Process(int(self.fact("pane_pid"))).children()[0]

    def check_shell(self, usual):
        """The shell has its terminal as it was, and nothing has been typed into it."""
        self.wait_for(r"outer> *\n*\Z")
        eventually(lambda: self.fact("alternate_on") == self.fact("mouse_any_flag") == "0")
        eventually(lambda: self.settings() == usual)
        self.type("echo $((6 * 7))", "Enter")
        self.wait_for("^42 *$")


@pytest.fixture
def pane(workspace):
    need("tmux", "dash")
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        pane = Pane(f"{folder}/socket")
        # Unlike bash, dash never repairs the terminal after a command.
        shell = ["env", "PS1=outer> ", "dash", "-i"]
        pane.tmux("new", "-d", "-x", 100, "-y", 30, "-c", workspace, *shell)
        pane.wait_for("outer>")
        yield pane
        pane.tmux("kill-server")


@pytest.fixture
def confined(log, backend):
    words = [FUMEHOOD, "exec", "--audit", str(log), "--backend", backend, "--"]
    return lambda *command: shlex.join([*words, *command])


@pytest.fixture
def program(workspace):
    write(workspace / "screen.py", FULL_SCREEN)
    return sys.executable, "screen.py"


@pytest.fixture(params=["command", "thread"])
def launch(request, confined, program, tmp_path, log):
    if request.param == "command":
        return confined(*program)
    code = (
        "import sys, threading, fumehood\n"
        f"hood = fumehood.Supervisor('.', 'agent', audit={str(log)!r})\n"
        f"run = lambda: (hood.exec({program}, stdin=sys.stdin, stream=True), hood.close())\n"
        "thread = threading.Thread(target=run); thread.start(); thread.join()"
    )
    return f"{sys.executable} {write(tmp_path / 'host.py', code)}"


def test_it_is_resized_suspended_and_resumed(pane, launch):
    usual = pane.settings()
    pane.type(launch, "Enter")
    pane.wait_for("drawn 1")
    pane.tmux("resize-window", "-x", 90, "-y", 25)
    pane.wait_for("90x25")
    pane.type("C-z")
    pane.wait_for("Stopped")
    pane.check_shell(usual)
    pane.type("clear; fg", "Enter")
    pane.wait_for("drawn 2")
    pane.type("q")
    pane.check_shell(usual)


def test_a_program_alone_cannot_stop_the_supervisor(pane, confined, program):
    pane.type(confined(*program), "Enter")
    pane.wait_for("drawn 1")
    pane.type("s")
    pane.wait_for("drawn 2")
    assert pane.command().status() != psutil.STATUS_STOPPED


def test_a_shell_inside_keeps_its_own_jobs(pane, confined):
    pane.type(confined("env", "PS1=inner> ", "bash", "--norc"), "Enter")
    pane.wait_for("^inner>")
    pane.type("sh -c 'echo $((1 + 1)); exec sleep 60'", "Enter")
    pane.wait_for("^2")
    pane.type("C-z")
    pane.wait_for(r"Stopped.*\ninner>")


def test_ctrl_c_and_a_large_paste_arrive(pane, confined, workspace, tmp_path):
    text = "".join(f"line {number} é\n" for number in range(30_000))
    script = "stty -echo; echo $((1 + 1)); cat > pasted; echo $((2 + 2)); exec sleep 60"
    pane.type(f"{confined('sh', '-c', script)}; echo status $?", "Enter")
    pane.wait_for("^2")
    pane.tmux("load-buffer", write(tmp_path / "buffer", text), ";", "paste-buffer")
    pane.type("C-d")
    pane.wait_for("^4")
    pane.type("C-c")
    pane.wait_for("status 130")
    assert (workspace / "pasted").read_text() == text


@pytest.mark.parametrize("ending", ["crash", signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_the_terminal_is_restored_however_it_ends(pane, confined, program, ending, marker):
    usual = pane.settings()
    pane.type(confined(*program, marker), "Enter")
    pane.wait_for("drawn 1")
    assert (pane.settings() != usual, pane.fact("alternate_on")) == (True, "1")
    if ending == "crash":
        pane.type("c")
    else:
        pane.command().send_signal(ending)
    eventually(lambda: not is_running(marker) and pane.settings() == usual)
    eventually(lambda: pane.fact("alternate_on") == "0")
    pane.type("Enter")
    pane.check_shell(usual)


@pytest.mark.parametrize("stdin", ["terminal", "null"])
def test_late_answers_do_not_reach_the_shell(confined, workspace, stdin):
    """This terminal is slow, as one behind ssh is. The program also imitates our last question."""

    def typed_afterwards(line):
        ours, theirs = os.openpty()

        def terminal():
            column = b"1"
            with contextlib.suppress(OSError):
                while chunk := os.read(ours, 4096):
                    for number, kind in re.findall(rb"\x1b\[(\d*)([Gnc])", chunk):
                        if kind == b"G":
                            column = number
                        elif kind == b"n":
                            os.write(ours, b"\x1b[1;%bR" % column)
                        else:
                            threading.Event().wait(0.7)
                            os.write(ours, b"late\n")
                    if b"over" in chunk:
                        os.write(ours, b"the user\n")

        thread = threading.Thread(target=terminal)
        thread.start()
        script = f"{line}; echo over; read typed; echo $typed > typed"
        subprocess.run(script, shell=True, cwd=workspace, stdin=theirs, stdout=theirs, check=True)
        os.close(theirs)
        thread.join()
        os.close(ours)
        return (workspace / "typed").read_text()

    asking = ["printf", r"\033[1G\033[6n" * 8 + r"\033[c"]
    redirection = " < /dev/null" if stdin == "null" else ""
    assert "late" in typed_afterwards(shlex.join(asking) + redirection)
    assert typed_afterwards(confined(*asking) + redirection) == "the user\n"


def test_a_question_shows_in_the_title_alone(pane, program, tmp_path, log):
    code = (
        "import sys, threading, fumehood\n"
        f"hood = fumehood.Supervisor('.', 'coding', audit={str(log)!r}, approver='remote')\n"
        "def ask():\n"
        f"    open({str(tmp_path / 'go')!r}).read(); hood.call('run_terminal', {{'cmd': 'true'}})\n"
        "threading.Thread(target=ask, daemon=True).start()\n"
        f"hood.exec({program}, stdin=sys.stdin, stream=True)"
    )
    os.mkfifo(tmp_path / "go")
    pane.type(f"{sys.executable} {write(tmp_path / 'host.py', code)}", "Enter")
    pane.wait_for("drawn 1")
    title, screen = pane.fact("pane_title"), pane.text()
    write(tmp_path / "go")
    eventually(lambda: "fumehood approve" in pane.fact("pane_title"))
    assert (pane.fact("window_bell_flag"), pane.text()) == ("1", screen)
    assert cli("approve", "--audit", log, input="n\n").returncode == 0
    eventually(lambda: pane.fact("pane_title") == title)


PIECES = [bytes([each]) for each in b"\x1b\x1b[]P\\?;6cnm\x05\x07\xc2\x9ba"] + [b"\x1b[", b"\x1b]"]


@given(st.lists(st.lists(st.sampled_from(PIECES)).map(b"".join)))
def test_no_query_passes_the_filter_however_it_is_split(chunks):
    passed = b"".join(map(DrawingOnly().filter, chunks))
    assert not re.search(rb"\x05|\xc2\x9b|\x1b(?!\[[\d;]*m)", passed)


def test_drawing_passes_and_a_notice_waits_for_the_end_of_a_sequence():
    pieces = [b"\x1b[1;31m", "红".encode(), b"\x1b[2K", b"\x1b]0;title\x1b\\", b"\x1b[?25l", b"a"]
    screen, drawing, passed = Screen(), DrawingOnly(), b""
    for piece in pieces:
        for count, byte in enumerate(piece, 1):
            screen.feed(bytes([byte]))
            passed += drawing.filter(bytes([byte]))
            assert screen.is_between_sequences == (count == len(piece))
    assert passed == b"".join(pieces[:3] + pieces[4:])
