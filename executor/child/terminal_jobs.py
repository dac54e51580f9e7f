"""Interactive jobs: a JSON request on stdin, the job's output on stdout, and a JSON reply on 3.

Each job has a holder: a background process that keeps its terminal, and its output between calls.
A call talks to the holder on a socket in the home folder. All of it runs in the sandbox, with a
tool's rights, so each call is limited, observed and published like any command.
"""

import contextlib
import json
import os
import select
import signal
import socket
import sys
import termios
import time

TYPE_CHECKING = False  # Importing `typing` would slow every call.
if TYPE_CHECKING:
    from typing import Any, NoReturn

# The terminal is large, so that programs neither page their output nor wrap its lines.
_SIZE = (1000, 500)
# The kernel drops the rest of a longer line, unless the program edits its lines itself.
_LONGEST_LINE = 4095
_LOOK_SECONDS = 0.02
# How long a job must be silent to count as waiting: if it is surely reading, if it seems to be,
# and if it shows little sign of it.
_SURE, _LIKELY, _UNSURE = 0.04, 0.15, 1.0


def main() -> int:
    request = json.load(sys.stdin)
    workspace, folder = os.getcwd(), os.path.join(os.environ["HOME"], ".terminals")
    os.makedirs(folder, 0o700, exist_ok=True)
    os.chdir(folder)  # A socket's path must be short.
    pid = _start(request, workspace) if "argv" in request else request["pid"]
    header, _, output = _talk(pid, request).partition(b"\n")
    no_job = (
        f"No interactive job has the pid {pid}. It has ended, or it was not started with "
        "interactive=true."
    )
    answer = json.loads(header) if header else {"error": no_job}
    sys.stdout.buffer.write(output)
    if "command" in answer:
        os.write(3, json.dumps([pid, answer["command"]]).encode())
    if "error" in answer:
        print(answer["error"], file=sys.stderr)
        return 1
    if "status" in answer:
        print(f"Process {pid} has ended with status {answer['status']}.", file=sys.stderr)
    return int(answer.get("status", 0))


def _talk(pid: int, request: "dict[str, Any]") -> bytes:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as holder:
        holder.connect(str(pid))
        holder.sendall(json.dumps([request["text"], request["wait"]]).encode() + b"\n")
        if answer := holder.makefile("rb").read():
            return answer
    with contextlib.suppress(FileNotFoundError), open(f"{pid}.ended", "rb") as file:
        os.unlink(file.name)
        return file.read()
    return b""


def _start(request: "dict[str, Any]", workspace: str) -> int:
    """Returns the job's pid, once its holder listens."""
    reader, writer = os.pipe()
    if os.fork():
        os.close(writer)
        return int(os.read(reader, 64) or sys.exit("The job could not be started."))
    try:
        os.setpgid(0, 0)  # It stays in the call's session, by which it is found on macOS.
        os.close(3)
        holder = _Holder(request, workspace)
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(nothing, stream)
        os.write(writer, b"%d" % holder.pid)
        holder.serve()
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(0)


def _become(request: "dict[str, Any]", workspace: str, terminal: int) -> "NoReturn":
    try:
        os.login_tty(terminal)
        _keep_streams_openable()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
            signal.signal(number, signal.SIG_DFL)
        folder = request["folder"] or workspace
        os.chdir(folder)
        env = {**os.environ, "PWD": folder, **request["variables"]}
        os.execvpe(
            request["argv"][0], request["argv"], {k: v for k, v in env.items() if v is not None}
        )
    except OSError as error:
        print(f"The command did not run: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def _keep_streams_openable() -> None:
    """Landlock has no rule for a new terminal, so /dev/stdout must lead to /dev/tty instead."""
    try:
        os.close(os.open("/dev/stdout", os.O_WRONLY))
    except PermissionError:
        terminal = os.open("/dev/tty", os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(terminal, stream)


class _Holder:
    """Reads no more than `room` bytes ahead, so a job that prints more waits for the next call."""

    def __init__(self, request: "dict[str, Any]", workspace: str) -> None:
        self._command: str = request["command"]
        self._room: int = request["room"]
        self._ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, _SIZE)
        os.set_blocking(self._ours, False)
        # The job's end is opened again, so that it can be non-blocking for us alone. The Landlock
        # backend gives a terminal only to an `open` for both reading and writing.
        self._theirs = os.open(os.ttyname(theirs), os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
        self.pid = os.fork()
        if not self.pid:
            _become(request, workspace, theirs)
        os.close(theirs)
        self._listener = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(str(self.pid))
        self._listener.bind(str(self.pid))
        self._listener.listen()
        self._output, self._untyped = b"", b""
        self._status: int | None = None
        self._has_ended = False
        self._last_activity = time.monotonic()

    def serve(self) -> None:
        while not self._has_ended:
            if self._move(self._listener, 5 * _LOOK_SECONDS):
                client = self._listener.accept()[0]
                with client, contextlib.suppress(OSError, ValueError):  # The call was ended.
                    if self._answer(client):
                        os.unlink(str(self.pid))
                        return
        with open(f"{self.pid}.ended", "wb") as file:
            file.write(self._message(self._output))
        os.unlink(str(self.pid))

    def _answer(self, client: socket.socket) -> bool:
        """Returns whether the call was told of the job's end."""
        text, seconds = json.loads(client.makefile("rb").readline())
        if self._move(client, 0):  # It has hung up, so its text must not be typed late.
            return False
        keys = text.encode()
        if problem := self._why_not_typed(keys):
            client.sendall(self._message(b"", error=f"Nothing was typed: {problem}."))
            return False
        self._untyped += keys
        self._last_activity = time.monotonic()
        deadline, is_waiting = self._last_activity + seconds, False
        while not (is_waiting or self._has_ended or self._is_full or time.monotonic() > deadline):
            if self._move(client, _LOOK_SECONDS):
                return False
            is_waiting = self._is_waiting()
        end = len(self._output)
        if not self._has_ended and (self._is_full or self._silence < _SURE):
            # A line that is still coming stays whole, so that a secret in it can be recognised.
            end = self._output.rfind(b"\n") + 1 or end
        client.sendall(self._message(self._output[:end]))
        self._output = self._output[end:]
        return self._has_ended

    def _why_not_typed(self, keys: bytes) -> str | None:
        if keys and len(self._untyped) > self._room:
            return "the job has not yet read the earlier input"
        if not self._reads_keys() and max(map(len, keys.splitlines()), default=0) > _LONGEST_LINE:
            return f"this terminal takes at most {_LONGEST_LINE} bytes in a line; use a file"
        return None

    def _message(self, output: bytes, **more: str) -> bytes:
        state = {"status": self._status} if self._has_ended else {"command": self._command}
        return json.dumps(state | more).encode() + b"\n" + output

    def _move(self, other: socket.socket, seconds: float) -> bool:
        """Types and reads what it can, and notes the job's end. True if `other` is readable."""
        if self._status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            code = os.waitstatus_to_exitcode(status)
            self._status = (code if code >= 0 else 128 - code) if pid else None
        reading: list[Any] = [other] if self._is_full else [other, self._ours]
        is_draining = self._status is not None and not self._is_full
        writing = [self._ours] if self._untyped and self._status is None else []
        readable, writable, _ = select.select(reading, writing, [], 0 if is_draining else seconds)
        with contextlib.suppress(BlockingIOError):
            if self._ours in readable:
                chunk = os.read(self._ours, min(1 << 16, self._room - len(self._output)))
                self._output += chunk
                # macOS closes the terminal with the job, and its end is then readable for ever.
                self._has_ended = is_draining and not chunk
                self._last_activity = time.monotonic()
            elif is_draining:
                self._has_ended = True
            if writable:
                self._untyped = self._untyped[os.write(self._ours, self._untyped) :]
                self._last_activity = time.monotonic()
        return other in readable

    @property
    def _is_full(self) -> bool:
        return len(self._output) >= self._room

    @property
    def _silence(self) -> float:
        return time.monotonic() - self._last_activity

    def _reads_keys(self) -> bool:
        return not termios.tcgetattr(self._ours)[3] & termios.ICANON

    def _is_waiting(self) -> bool:
        """Whether the job seems to wait for input, and not to work or to sleep."""
        if self._silence < _SURE or self._untyped or select.select([self._theirs], [], [], 0)[0]:
            return False
        has_prompt = bool(self._output) and not self._output.endswith(b"\n")
        if self._is_being_read():
            needed = _SURE
        elif self._reads_keys():  # A line editor switches this on only at its prompt.
            needed = _LIKELY if has_prompt else _UNSURE
        elif has_prompt:
            needed = _UNSURE
        else:
            return False
        return self._silence >= needed and not _is_running(self.pid)

    def _is_being_read(self) -> bool:
        """Linux lets one process read a terminal at a time, and refuses even an empty read."""
        try:
            os.read(self._theirs, 0)
        except BlockingIOError:
            return True
        return False


def _is_running(session: int) -> bool:
    """Whether a process of this session is using a processor or a disk."""
    with contextlib.suppress(OSError):
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:
                state, _, _, owner = file.read().rpartition(b") ")[2].split()[:4]
                if int(owner) == session and state in b"RD":
                    return True
    return False


if __name__ == "__main__":
    sys.exit(main())
