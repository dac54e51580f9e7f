"""What the two Linux backends give the loop in `calls` alike."""

import os

from fumehood.profiles.inside import channel
from fumehood.profiles.inside.confinement import Confinement
from fumehood.profiles.linux.inside import kernel, processes
from fumehood.profiles.linux.inside.sockets import hand_out_socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    from collections.abc import Callable
    from typing import Any

    from fumehood.profiles.inside.confinement import Report
    from fumehood.profiles.inside.messages import CallRequest
    from fumehood.profiles.linux.inside.notices import Notice


class LinuxConfinement(Confinement):
    """Each `setup` here is a `LinuxSetup` that has a notifier."""

    processes = processes

    def __init__(self) -> None:
        self._clocks = processes.CpuClocks()

    def before_call(self, request: "CallRequest", streams: list[int]) -> None:
        self._clocks.forget()

    def may_rest(self) -> bool:
        if not self._clocks.have_moved():
            return True
        self._clocks.update(os.getpid())
        return False

    def answer(self, notice: "Notice", report: "Report") -> None:
        """Answers a system call that the notifying filter has held."""
        raise NotImplementedError

    def obey(self, kind: str, body: "Any", descriptors: list[int]) -> None:
        if kind == "socket":
            hand_out_socket(body, *descriptors)

    def close_from(self, first: int) -> None:
        kernel.close_from(first)

    def submit(self, setup: "Any", link: "_socket.socket", handover: "_socket.socket") -> None:
        from fumehood.profiles.linux.inside import notices

        notifier = setup["notifier"]
        try:
            notices.submit(setup["seccomp_call"], notifier["program"], notifier["flags"], handover)
        except OSError:  # Some containers, and WSL2, have taken the one listener that Linux allows.
            if notifier["is_required"]:
                raise
            channel.report(link, "missing", "connect-notices")

    def listen(
        self, setup: "Any", handover: "_socket.socket", report: "Report"
    ) -> "tuple[int, Callable[[], bool]] | None":
        from fumehood.profiles.linux.inside.notices import Listener

        listener = Listener.take(handover, setup["notifier"]["names"])
        if listener is None:
            return None

        def answer() -> bool:
            try:
                if notice := listener.receive():
                    self.answer(notice, report)
            except EOFError:
                return False
            return True

        return listener.file.fileno(), answer

    def before_module(self) -> None:
        kernel.set_dumpable(True)
