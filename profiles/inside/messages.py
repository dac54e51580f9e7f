"""What the supervisor tells a sandbox: first how to set itself up, and then what to run."""

from typing import TypedDict


class HomeMessage(TypedDict):
    # {protected file: the file in the home that is shown in its place}.
    copies: dict[str, str]
    # By name, relative to the home.
    home_files: dict[str, bytes]


class Notifier(TypedDict):
    """The filter that holds some of a tool's calls until the first process has answered them."""

    program: bytes
    flags: int
    # The calls, by number.
    names: dict[int, str]
    # False if a tool may also run without it.
    is_required: bool


class Setup(TypedDict):
    """All that can be prepared before a command is known."""

    workspace: str
    # Whether a call may leave processes behind.
    persistent: bool
    home: str
    home_contents: HomeMessage
    # The folder of the background jobs' output, relative to the home.
    logs: str
    scratch_limit: int
    rlimits: list[tuple[int, int, int]]
    notifier: Notifier | None

    # Modules to import before the first call, and the environment to import them in.
    preload: tuple[str, ...]
    preload_env: dict[bytes, bytes]


class SessionSetup(Setup):
    # The confinement must refuse to open each (path, flags), or nothing runs.
    must_not_open: list[tuple[str, int]]
    # A host's folder to link as ~/.cache.
    cache: str | None


class CallRequest(TypedDict):
    """One call. Its link and its streams come with it, as descriptors."""

    number: int
    # What marks its processes: see `Processes`.
    tag: int
    argv: list[bytes]
    # A preloaded module whose `main` does what `argv` would.
    module: str | None
    env: dict[bytes, bytes]
    # Where it starts, relative to the workspace.
    folder: str
    seconds: float
    on_terminal: bool
    # These three are as in `Job`.
    user: str | None
    resident: bool
    fresh_home: bool
