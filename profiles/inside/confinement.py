"""What the loop in `calls` needs from each backend."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    from collections.abc import Callable
    from resource import struct_rusage
    from typing import Any, Protocol

    from fumehood.profiles.inside.messages import CallRequest, Setup

    # Takes the operation, the errno and the target of something that a tool was refused.
    Report = Callable[[tuple[str, int, str]], None]

    class Processes(Protocol):
        """Finds and ends a sandbox's processes. A tag marks those of one call."""

        def take_tag(self, tag: int) -> None:
            """In the tool's process."""

        def note_tool(self, pid: int, tag: int) -> None:
            """In the first process, which has just forked this tool."""

        def retag(self, pid: int, tag: int) -> None:
            """A resident takes another call. Raises OSError."""

        def others(self) -> list[int]: ...

        def has_orphans(self) -> bool:
            """Whether a process is left that may be no child of ours. Asked after each reaping."""

        def signal_all(self) -> None: ...

        def kill_all(self) -> list[struct_rusage]: ...

        def kill_tagged(self, tags: list[range], exempt: int) -> None: ...

        def background_jobs(self, tag: int, tool: int, argv: list[bytes]) -> dict[int, bytes]: ...

        def open_for_writing(self, folder: str) -> set[int]: ...

        def cpu_seconds(self, pid: int) -> float: ...

        def memory(self, pid: int) -> int: ...


class Confinement:
    """An error in any method ends the sandbox, or in the tool's process the call."""

    processes: "Processes"
    # The descriptors that get POLLPRI when `lost_guards` may have news.
    watched: tuple[int, ...] = ()

    def obey(self, kind: str, body: "Any", descriptors: list[int]) -> None:
        """Acts on a message that only this backend's supervisor sends."""

    def before_call(self, request: "CallRequest", streams: list[int]) -> None:
        """In the first process. Raises an error if the sandbox is out of date."""

    def enter(self, request: "CallRequest", streams: list[int]) -> None:
        """In the tool's process: adds what it has not inherited."""

    def close_from(self, first: int) -> None:
        """In the tool's process: closes this descriptor and all higher ones."""
        raise NotImplementedError

    def submit(self, setup: "Setup", link: "_socket.socket", handover: "_socket.socket") -> None:
        """In the tool's process: loads the notifier, and sends its listener on `handover`."""

    def listen(
        self, setup: "Setup", handover: "_socket.socket", report: "Report"
    ) -> "tuple[int, Callable[[], bool]] | None":
        """The other side of `submit`: the listener, and what to call whenever it is readable.

        That call gives False once the listener has no process left.
        """
        return None

    def before_module(self) -> None:
        """In the tool's process, which will run a preloaded module and execute no program."""

    def scratch_used(self) -> int:
        """0 if the supervisor measures that."""
        return 0

    def may_rest(self) -> bool:
        """Asked before each check. True if that would find what the last one found."""
        return False

    def note_guards(self) -> None:
        """The home's files have been written."""

    def lost_guards(self) -> list[str]:
        """The paths whose guard the host has taken away."""
        return []

    def reset(self) -> bool:
        """No process is left. Returns whether it has emptied the home for the next call."""
        return False

    def close(self) -> None:
        """No process is left, and the sandbox is ending."""
