"""A tool's own process, from its fork off the first process until it runs the tool."""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import fcntl
import os
import resource
import sys
import warnings  # noqa: F401  (os.execvpe would import it in every fork)

from fumehood.profiles.inside import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from fumehood.profiles.inside.confinement import Confinement
    from fumehood.profiles.inside.messages import CallRequest, Setup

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
    """The fork is already under the first process's filters. On Linux it stays non-dumpable, so
    that no other tool can attach to it, for as long as it holds that process's descriptors."""
    try:
        os.setsid()
        leader = os.getpid()
        _reset_signals()
        for descriptor in cgroups:
            os.write(descriptor, b"0")
        _set_rlimits(setup, request)
        confinement.processes.take_tag(request["tag"])
        confinement.enter(request, streams)

        _renumber([*streams, link.fileno(), handover.fileno()])
        confinement.close_from(len(streams) + 2)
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
            confinement.submit(setup, link, handover)
        handover.close()
    except Exception as error:
        channel.fail(link, error)

    channel.report(link, "started", leader)
    try:
        if request["module"]:
            link.close()  # The tool must not be able to report in our name.
            confinement.before_module()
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
    for kind, soft, hard in setup["rlimits"]:
        if kind == resource.RLIMIT_CPU and request["resident"]:
            continue  # Its CPU time adds up over its calls, so the supervisor measures it instead.
        inherited = resource.getrlimit(kind)[1]
        if inherited != resource.RLIM_INFINITY:
            soft, hard = min(soft, inherited), min(hard, inherited)
        resource.setrlimit(kind, (soft, hard))


def _renumber(descriptors: list[int]) -> None:
    """They become 0, 1, 2 and so on."""
    moved = [fcntl.fcntl(each, fcntl.F_DUPFD, _FIRST_FREE_DESCRIPTOR) for each in descriptors]
    for target, source in enumerate(moved):
        os.dup2(source, target)


def _execute(argv: list[bytes], env: dict[bytes, bytes], link: _socket.socket) -> "NoReturn":
    # Python ignores these signals, and an ignored signal stays ignored across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        channel.report(link, "unrunnable", error.errno)
        os._exit(127 if isinstance(error, FileNotFoundError | NotADirectoryError) else 126)
