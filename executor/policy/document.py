"""A policy as data. The classes mirror the file; `file` validates one against them."""

from dataclasses import field
from typing import Any, ClassVar, Literal

from fumehood.executor.tools.tool import Filesystem, Returns, Risk
from fumehood.profiles.values import Value

Mode = Literal["read-only", "confirm", "review", "auto"]
DEFAULT_DISK = "10GiB"


class _Table(Value):
    """The tables are plain dataclasses, so that using a preset does not import pydantic."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "strict": True}


class RateLimit(_Table, kw_only=True):
    """At most so many calls of one tool in so many seconds."""

    calls: int
    seconds: float


class Session(_Table, kw_only=True):
    """Which tools a model may call, and when a person is asked."""

    mode: Mode | None = None
    tools: tuple[str, ...] | None = None
    programs: tuple[str, ...] | None = None
    deny: tuple[str, ...] = ()
    deny_commands: tuple[str, ...] = ()
    allow_commands: tuple[str, ...] = ()
    overwrite: Literal["ask", "allow"] = "ask"
    rate_limits: dict[str, RateLimit] = field(default_factory=dict)
    approval_timeout: float = 300
    scan: bool = False
    scan_patterns: tuple[str, ...] = ()
    untrusted_paths: tuple[str, ...] = ()
    check_links: bool = False
    require_kernel: bool = False
    effects: bool = True
    max_reply: int | str | None = None
    persistent: bool = False
    ask_network: bool = False
    # None keeps it for the calls of a model. True keeps it for the host's commands too.
    keep_undo: bool | None = None


class SandboxSettings(_Table, kw_only=True):
    """None means the default. The defaults for time and output differ when a command streams."""

    # The root in which commands run, in place of the host's system: a path, or docker://NAME.
    image: str | None = None
    # Where the workspace appears in the image.
    workdir: str | None = None
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    # Relative to the workspace.
    live: tuple[str, ...] = ()
    # None means true for batch jobs and Inspect samples, and false elsewhere.
    disposable: bool | None = None
    env: tuple[str, ...] = ()
    set_env: dict[str, str] = field(default_factory=dict)
    network: tuple[str, ...] = ()
    deny_network: tuple[str, ...] = ()
    sockets: tuple[str, ...] = ()
    # It is a key only so that it can be refused with its cause.
    gpu: bool = False
    hosts: dict[str, str] = field(default_factory=dict)
    publish: tuple[int, ...] = ()
    cache: bool = False
    cache_size: int | str = "4GiB"
    timeout: float | None = None
    cpu: float | None = None
    processes: int | None = None
    memory: int | str | None = None
    file_size: int | str | None = None
    disk: int | str | None = None
    scratch: int | str | None = None
    max_output: int | str | None = None


class Permissions(_Table, kw_only=True):
    """What one tool's sandbox allows."""

    filesystem: Filesystem | None = None
    # With None, the terminal and `run_python` get `sandbox.network`, and other tools get no hosts.
    network: Literal["none"] | tuple[str, ...] | None = None
    scope: Literal["sandbox_only"] = "sandbox_only"


class ToolEntry(_Table, kw_only=True):
    """Defines a tool, or adjusts the built-in of its name."""

    name: str
    description: str | None = None
    command: tuple[str, ...] | None = None
    function: str | None = None
    paths: tuple[str, ...] = ()
    risk_level: Risk | None = None
    returns: Returns | None = None
    sends: bool | tuple[str, ...] | None = None
    permissions: Permissions = Permissions()
    parameters: dict[str, Any] | None = None


class CredentialEntry(_Table, kw_only=True):
    """A variable of the host's that tools may use at these hosts, and never see."""

    env: str
    hosts: tuple[str, ...]
    header: str = "Authorization"
    methods: tuple[str, ...] | None = None


class GlobalRules(_Table, kw_only=True):
    """Rules for the arguments of every tool."""

    max_content_length: int | None = None
    allowed_extensions: tuple[str, ...] | None = None
    blocked_patterns: tuple[str, ...] = ()
    audit_log: str | None = None


class Document(_Table, kw_only=True):
    """A whole policy."""

    # Loading merges the parent in, and sets this to None.
    extends: str | None = None
    session: Session = Session()
    sandbox: SandboxSettings = SandboxSettings()
    tools: tuple[ToolEntry, ...] = ()
    credentials: tuple[CredentialEntry, ...] = ()
    global_rules: GlobalRules = GlobalRules()
