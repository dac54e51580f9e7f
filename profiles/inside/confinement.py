"""What the loop in `calls` needs from each backend."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from fumehood.profiles.linux.inside.messages import CallRequest
    from fumehood.profiles.linux.inside.notices import Notice, Refusal


class Confinement:
    """An error in any method ends the sandbox, or in `enter` the call."""

    # The descriptors that get POLLPRI when `lost_guards` may have news.
    watched: tuple[int, ...] = ()

    def before_call(self, request: "CallRequest", streams: list[int]) -> None:
        """In the first process. Raises an error if the sandbox is out of date."""

    def enter(self, request: "CallRequest", streams: list[int]) -> None:
        """In the tool's process: adds what it has not inherited."""
        raise NotImplementedError

    def answer(self, notice: "Notice", report: "Callable[[Refusal], None]") -> None:
        """Answers a system call that the notifying filter has held."""
        raise NotImplementedError

    def scratch_used(self) -> int:
        raise NotImplementedError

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
