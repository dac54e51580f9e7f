"""A tool's own process, from its fork off the first process until it runs the tool."""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import fcntl
import os
import resource
import sys
import warnings  # noqa: F401  (os.execvpe would import it in every fork)

from fumehood.profiles.linux.inside import channel, kernel, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from fumehood.profiles.linux.inside.confinement import Confinement
    from fumehood.profiles.linux.inside.messages import CallRequest, Notifier, Setup

# Above the tool's own descriptors, so that handing those out overwrites nothing.
_FIRST_FREE_DESCRIPTOR = 10


def become(
    setup: "Setup",
    confinement: "Confinement",
    cgroups: list[int],
    request: "CallRequest",
    streams: list[int],
    link: _socket.socket,
    handover: _socket.socket,
) -> "NoReturn":
    """The fork is already under the first process's filters. It stays non-dumpable, so that no
    other tool can attach to it, for as long as it holds that process's descriptors."""
    try:
        os.setsid()
        _reset_signals()
        for descriptor in cgroups:
            os.write(descriptor, b"0")
        _set_rlimits(setup, request)
        confinement.enter(request, streams)

        _keep_only([*streams, link.fileno(), handover.fileno()])
        link.detach()
        handover.detach()
        link, handover = channel.adopt(len(streams)), channel.adopt(len(streams) + 1)
        os.set_inheritable(link.fileno(), False)

        if request["on_terminal"]:
            import termios

            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        os.chdir(setup["workspace"])
        if request["folder"]:
            os.chdir(request["folder"])
            request["env"][b"PWD"] = os.getcwdb()
        if request["on_terminal"]:
            from fumehood.profiles.inside.job_control import enter_foreground

            enter_foreground()
        if setup["notifier"]:
            _submit(setup["notifier"], setup["seccomp_call"], link, handover)
        handover.close()
    except Exception as error:
        channel.fail(link, error)

    channel.report(link, "started")
    try:
        if request["module"]:
            link.close()  # The tool must not be able to report in our name.
            kernel.set_dumpable(True)
            if request["argv"][1:3] != [b"-I", b"-S"] and sys.flags.no_site:
                __import__("site").main()  # Only now, since it runs the packages' start-up files.
            __import__(request["module"], fromlist=["main"]).main()
        else:
            _execute(request["argv"], request["env"], link)
    finally:
        os._exit(1)


def _reset_signals() -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _set_rlimits(setup: "Setup", request: "CallRequest") -> None:
    tag = request["tag"]
    for kind, soft, hard in [*setup["rlimits"], (processes.TAG_LIMIT, tag, tag)]:
        if kind == resource.RLIMIT_CPU and request["resident"]:
            continue  # Its CPU time adds up over its calls, so the supervisor measures it instead.
        inherited = resource.getrlimit(kind)[1]
        if inherited != resource.RLIM_INFINITY:
            soft, hard = min(soft, inherited), min(hard, inherited)
        resource.setrlimit(kind, (soft, hard))


def _keep_only(descriptors: list[int]) -> None:
    """They become 0, 1, 2 and so on, and all others are closed."""
    moved = [fcntl.fcntl(each, fcntl.F_DUPFD, _FIRST_FREE_DESCRIPTOR) for each in descriptors]
    for target, source in enumerate(moved):
        os.dup2(source, target)
    kernel.close_from(len(descriptors))


def _submit(
    notifier: "Notifier", call_number: int, link: _socket.socket, handover: _socket.socket
) -> None:
    from fumehood.profiles.linux.inside import notices

    try:
        notices.submit(call_number, notifier["program"], notifier["flags"], handover)
    except OSError:  # Some containers, and WSL2, have taken the one listener that Linux allows.
        if notifier["is_required"]:
            raise
        channel.report(link, "missing", "connect-notices")


def _execute(argv: list[bytes], env: dict[bytes, bytes], link: _socket.socket) -> "NoReturn":
    # Python ignores these signals, and an ignored signal stays ignored across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        channel.report(link, "unrunnable", error.errno)
        os._exit(127 if isinstance(error, FileNotFoundError | NotADirectoryError) else 126)
