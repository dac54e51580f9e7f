"""A sandbox in namespaces, whether bubblewrap or a fork server has made it."""

import contextlib
import socket

from fumehood.profiles import forks
from fumehood.profiles.call_process import ENDING_SECONDS
from fumehood.profiles.inside.messages import HomeMessage
from fumehood.profiles.linux.bubblewrap.setup import build_home, environment
from fumehood.profiles.linux.sandbox import LinuxSandbox
from fumehood.profiles.linux.system import HOME
from fumehood.profiles.profile import Profile


class BubblewrapSandbox(LinuxSandbox):
    home = HOME

    def environment(self, profile: Profile) -> dict[str, str]:
        return environment(profile)

    def home_message(self, profile: Profile) -> HomeMessage:
        return build_home(profile)

    def connect(self, port: int) -> socket.socket | None:
        from fumehood.profiles.linux.bubblewrap.network import receive_sockets

        for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
            near, far = forks.private_sockets()
            with contextlib.ExitStack() as cleanup, contextlib.suppress(OSError, IndexError):
                cleanup.callback(forks.close, near, far)
                self.tell("socket", int(family), [far.fileno()])
                forks.close(far)
                near.settimeout(ENDING_SECONDS)
                inside = receive_sockets(near)[1][0]
                inside.settimeout(ENDING_SECONDS)
                if inside.connect_ex((address, port)) == 0:
                    return inside
                inside.close()
        return None

    def _on_ready(self) -> None:
        if self._profile.network:
            from fumehood.profiles.linux.bubblewrap.network import attach

            sockets, self._received = self._received, []
            self.gateway = attach(self._profile.network, sockets)

    def _on_the_host(self, path: str) -> str:
        return f"/proc/{self.pid}/root{path}"
