"""The tool's own process: confines itself, waits for its request, and becomes the tool."""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import fcntl
import os
import resource
import sys

from fumehood.profiles.linux.inside import channel, kernel, mounts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from fumehood.profiles.linux.inside.messages import Order, Setup, StartRequest
    from fumehood.profiles.linux.inside.sockets import Sockets

WORKER = "fumehood.profiles.linux.inside.worker"
# Above the tool's own, so that handing those out overwrites nothing.
_FIRST_SPARE_DESCRIPTOR = 10
_POLICY = os.sched_getscheduler(0)


def report(link: _socket.socket, *words: object) -> None:
    line = " ".join(map(str, words)).replace("\n", " ") + "\n"
    try:
        link.sendall(line.encode(), _socket.MSG_NOSIGNAL)
    except OSError:
        os._exit(1)  # Nobody is listening, so nothing may go on.


def fail(link: _socket.socket, error: Exception) -> "NoReturn":
    report(link, "error", ascii(str(error))[1:-1])
    os._exit(1)


def prepare_in_background() -> None:
    """From here on, work that is done ahead of time does not interrupt a call that is running."""
    if _POLICY == os.SCHED_OTHER:
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def end_preparation() -> None:
    if os.sched_getscheduler(0) != _POLICY:
        os.sched_setscheduler(0, _POLICY, os.sched_param(0))


def pass_sockets_out(setup: "Setup", link: _socket.socket) -> "Sockets | None":
    if setup["ports"] is None:
        return None
    from fumehood.profiles.linux.inside.sockets import Sockets

    return Sockets(link, setup["ports"])


def become_tool(
    setup: "Setup", link: _socket.socket, cgroups: list[int], to_init: _socket.socket
) -> "NoReturn":
    """What does not depend on the request comes first, so that it can be done ahead of time."""
    try:
        link, to_init = _moved_aside(link), _moved_aside(to_init)
        _prepare(cgroups)
        _set_rlimits(setup["rlimits"])
        kernel.set_dumpable(True)
        os.chdir(setup["workspace"])
        # Landlock has to be told about a terminal, so with one the request cannot wait.
        request = _take_request(link, terminal=True) if setup["terminal"] else None
        confine(setup, link)
        if not setup["is_worker"] and (module := sys.modules.get(setup["module"] or "")):
            module.rehearse()
        end_preparation()
        request = request or _take_request(link, terminal=False)
        mounts.confirm(setup)
        _begin(setup, request["folder"], request["env"], link, to_init)
    except EOFError:
        os._exit(0)
    except Exception as error:
        fail(link, error)
    if request["module"] is None:
        _execute(request["argv"], request["env"], link)
    link.detach()
    kernel.close_from(request["streams"])
    try:
        module = __import__(request["module"], fromlist=["main"])
        if setup["is_worker"]:
            __import__(WORKER, fromlist=["serve"]).serve(setup, module.answer)
        module.main()
    finally:
        os._exit(1)


def become_lasting_tool(
    setup: "Setup", cgroups: list[int], to_init: _socket.socket, order: "Order | None"
) -> "NoReturn":
    """It is confined already. But it holds its parent's descriptors, so those go first.

    Without an order it is a spare, and waits for one.
    """
    link = channel.adopt(order[1][0]) if order else to_init
    try:
        _prepare(cgroups)
        _set_rlimits([each for each in setup["rlimits"] if each[0] != resource.RLIMIT_CPU])
        if not order:
            channel.rehearse()
        (request, rlimits), (handed, *streams) = order or channel.receive(to_init)
        link = link if order else channel.adopt(handed)
        # A resident's CPU time adds up over its calls, so the supervisor measures it instead.
        cpu = [each for each in setup["rlimits"] if each[0] == resource.RLIMIT_CPU]
        _set_rlimits(rlimits if request["resident"] else [*rlimits, *cpu])
        _renumber([*streams, link.detach(), to_init.detach()])
        kernel.close_from(len(streams) + 2)
        link, to_init = (channel.adopt(len(streams) + each) for each in (0, 1))
        os.set_inheritable(link.fileno(), False)
        os.chdir(setup["workspace"])
        _begin(setup, request["folder"], request["env"], link, to_init)
        _execute(request["argv"], request["env"], link)
    except Exception as error:
        fail(link, error)
    finally:
        os._exit(1)


def _begin(
    setup: "Setup",
    folder: str,
    env: dict[bytes, bytes],
    link: _socket.socket,
    to_init: _socket.socket,
) -> None:
    if folder:
        os.chdir(folder)
        env[b"PWD"] = os.getcwdb()
    if setup["observer"]:
        from fumehood.profiles.linux.inside import observer

        try:
            observer.submit(setup, to_init)
        except OSError:  # Some containers, and WSL2, have the one listener that Linux allows.
            if setup["explains"]:
                raise
            report(link, "missing", "connect-notices")
    to_init.close()
    report(link, "started")


def _renumber(descriptors: list[int]) -> None:
    """They become 0, 1, 2 and so on."""
    for target, source in enumerate([_spare(each) for each in descriptors]):
        os.dup2(source, target)


def _spare(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _FIRST_SPARE_DESCRIPTOR)


def _moved_aside(low: _socket.socket) -> _socket.socket:
    high = channel.adopt(_spare(low.fileno()))
    low.close()
    return high


def _prepare(cgroups: list[int]) -> None:
    os.setsid()
    for descriptor in cgroups:
        os.write(descriptor, b"0")
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _set_rlimits(rlimits: list[tuple[int, int, int]]) -> None:
    for kind, soft, hard in rlimits:
        inherited = resource.getrlimit(kind)[1]
        if inherited != resource.RLIM_INFINITY:
            soft, hard = min(soft, inherited), min(hard, inherited)
        resource.setrlimit(kind, (soft, hard))


def _take_request(link: _socket.socket, *, terminal: bool) -> "StartRequest":
    """The request's descriptors become 0, 1, 2 and, for a reply, 3."""
    received: tuple[StartRequest, list[int]] = channel.receive(link)
    request, streams = received
    _renumber(streams)
    if terminal:
        import termios

        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    return request


def confine(setup: "Setup", link: _socket.socket) -> None:
    kernel.load_filter(setup["seccomp_call"], setup["denylist"])
    report(link, "layer", "seccomp")
    if setup["landlock_abi"]:
        devices = ["/dev", "/dev/stdin"] if setup["terminal"] else ["/dev"]
        kernel.restrict_with_landlock(setup["landlock_abi"], setup["writable"], devices)
        report(link, "layer", "landlock")


def _execute(argv: list[bytes], env: dict[bytes, bytes], link: _socket.socket) -> "NoReturn":
    # Python ignores these, and an ignored signal stays ignored across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        report(link, "unrunnable", error.errno)
        os._exit(127 if isinstance(error, FileNotFoundError | NotADirectoryError) else 126)
