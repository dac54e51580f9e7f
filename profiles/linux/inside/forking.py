"""Makes the tools' processes of a lasting sandbox, one of them ahead of time where that is safe."""

import _socket
import contextlib
import os

from fumehood.profiles.linux.inside import channel, launch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fumehood.profiles.linux.inside.messages import Order, Setup


class Forker:
    """A process comes with the socket on which it hands over its observer's listener."""

    def __init__(self, setup: "Setup", cgroups: list[int]) -> None:
        self._setup, self._cgroups = setup, cgroups
        self._spare: tuple[int, _socket.socket] | None = None

    def make_spare(self) -> None:
        """Only while nothing else runs. The next call takes it, so no tool ever sees one."""
        with contextlib.suppress(OSError):  # The next call finds out.
            self._spare = self._fork(None)

    def start(self, order: "Order") -> tuple[int, _socket.socket]:
        if spare := self._spare:
            self._spare = None
            with contextlib.suppress(OSError):  # It has been killed from outside.
                channel.send(spare[1], *order)
                return spare
            spare[1].close()
        try:
            return self._fork(order)
        except BlockingIOError:
            raise RuntimeError("its background jobs had reached the limit on processes") from None

    def _fork(self, order: "Order | None") -> tuple[int, _socket.socket]:
        near, far = _socket.socketpair()
        with contextlib.closing(far):
            if (pid := os.fork()) == 0:
                near.close()
                launch.become_lasting_tool(self._setup, self._cgroups, far, order)
        return pid, near
