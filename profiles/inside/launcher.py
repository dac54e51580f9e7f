"""Leads the session of one job where there are no namespaces: starts the tool and waits for it.

It reads one request from a socket that the tool never holds, and answers there in the lines that
`profiles.report` describes. When the tool ends, or the supervisor dies, it kills its process group
and itself with it.
"""

import _thread
import fcntl
import marshal
import os
import resource
import signal
import sys

TYPE_CHECKING = False  # Importing `typing` would slow every call.
if TYPE_CHECKING:
    from typing import Any, NoReturn

# getrusage counts bytes on macOS and kibibytes elsewhere.
_MEMORY_UNIT = 1 if sys.platform == "darwin" else 1024


def main() -> None:
    channel = int(sys.argv[1])
    with open(channel, "rb", closefd=False) as pipe:
        request: dict[str, Any] = marshal.loads(pipe.read(int.from_bytes(pipe.read(8))))
    for descriptor in (channel, *request["streams"]):
        os.set_inheritable(descriptor, False)
    # Ctrl-C and `kill 0` reach the whole group, and are meant for the tool.
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    try:
        if os.getsid(0) != os.getpid():
            raise RuntimeError("the launcher does not lead its own session")
        _confirm_closed(request["must_not_open"])
        if request["terminal"]:
            import termios

            fcntl.ioctl(request["streams"][0], termios.TIOCSCTTY, 0)
        tool = os.fork()
        if tool == 0:
            # Through copies, in case a descriptor already has the number that a stream needs.
            channel, *streams = (
                fcntl.fcntl(source, fcntl.F_DUPFD_CLOEXEC, 10)
                for source in (channel, *request["streams"])
            )
            for target, source in enumerate(streams):
                os.dup2(source, target)
            _set_limits(request["rlimits"])
            if request["terminal"]:
                from fumehood.profiles.inside.job_control import enter_foreground

                enter_foreground()
            _report(channel, "started", os.getsid(0))
            _execute(request, channel)
    except Exception as error:
        _report(channel, "error", ascii(str(error))[1:-1])
        os._exit(1)

    try:
        for descriptor in set(request["streams"]):
            os.close(descriptor)
        _thread.start_new_thread(_follow_supervisor, (channel,))
        _, status, usage = os.wait4(tool, 0)
        cpu_seconds, memory = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _MEMORY_UNIT
        _report(channel, "exit", os.waitstatus_to_exitcode(status), cpu_seconds, memory, 0, 0)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)


def _report(channel: int, *words: object) -> None:
    os.write(channel, (" ".join(map(str, words)) + "\n").encode())


def _confirm_closed(paths: list[tuple[str, int]]) -> None:
    """A rule that misses its path, say over an accent's spelling, would fail in silence."""
    for path, flags in paths:
        try:
            os.close(os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW))
        except OSError:
            continue
        raise RuntimeError(f"the rule that guards {path} has no effect")


def _set_limits(rlimits: list[tuple[int, int, int]]) -> None:
    for kind, soft, hard in rlimits:
        inherited = resource.getrlimit(kind)[1]
        if inherited != resource.RLIM_INFINITY:
            soft, hard = min(soft, inherited), min(hard, inherited)
        resource.setrlimit(kind, (soft, hard))


def _execute(request: "dict[str, Any]", channel: int) -> "NoReturn":
    # Python ignores these, and an ignored signal stays ignored across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        os.execvpe(request["argv"][0], request["argv"], request["env"])
    except OSError as error:
        _report(channel, "unrunnable", error.errno)
        os._exit(127 if isinstance(error, FileNotFoundError | NotADirectoryError) else 126)


def _follow_supervisor(channel: int) -> None:
    try:
        os.read(channel, 1)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)
