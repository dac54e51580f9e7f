"""The record of one call. It goes down the pipeline, and each stage adds to it."""

import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from fumehood.audit.records import Kind
from fumehood.executor.common.shell_state import SavedShellStates, ShellState
from fumehood.executor.formats.proposal import Proposal
from fumehood.executor.policy.document import Mode, SandboxSettings
from fumehood.executor.result import Alert, ApprovalRequest, Finding, Result
from fumehood.executor.tools.tool import (
    Builtin,
    Command,
    Filesystem,
    JobInput,
    PythonCode,
    Risk,
    Served,
    Tool,
)
from fumehood.profiles.job import Job
from fumehood.profiles.process import Process
from fumehood.workspace.paths.location import Location

if TYPE_CHECKING:
    import asyncio

# Takes how much is done, of what total, and a message.
OnProgress = Callable[[float, float | None, str | None], None]
INTERRUPTED = Finding("approval", "interrupted", "the host cancelled the call before it began")


class Place(NamedTuple):
    """What the supervisor found at a path that a call names."""

    location: Location
    hidden: bool = False
    protected: bool = False


@dataclass(eq=False)
class Call:
    """Only the thread that handles a call changes its record."""

    proposal: Proposal
    # How the call would end if it ended now. Redaction happens when the result is returned.
    result: Result
    # The host's own calls skip admission.
    origin: Literal["model", "host"] = "model"
    # The mode in force when the call arrived.
    mode: Mode | None = None
    # Set when the host gives up: every wait then ends, and so does the child.
    cancel: threading.Event = field(default_factory=threading.Event)
    # The caller's event loop, on which an async approver must run.
    loop: "asyncio.AbstractEventLoop | None" = None
    idempotency_key: str | None = None
    # An approver for this call alone, in place of the supervisor's.
    approver: Callable[[ApprovalRequest], Any] | None = None
    on_progress: OnProgress | None = None

    # The host's own command, and what the host changes in its sandbox.
    command: Job | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    # If the host asks for output without redaction: where that is kept, apart from what is logged.
    exact_output: dict[str, Any] | None = None

    # What a host's command may do to the workspace, and who is handed its process.
    host_access: Filesystem = "write"
    on_start: Callable[[Process], None] = field(default=lambda _: None)

    # The policy's settings.
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    may_ask_network: bool = False
    # None unless the policy keeps a sandbox, or the host asks for it.
    saved_states: SavedShellStates | None = None

    # Added by admission.
    tool: Tool | None = None
    # With the schema's defaults filled in.
    arguments: dict[str, Any] = field(default_factory=dict)
    # By path, as the model wrote it.
    places: dict[str, Place] = field(default_factory=dict)
    risk_level: Risk = "medium"
    # Why a person must approve the call, if one must.
    approval_reason: str | None = None
    # Set on a copy of the call, for a question that is not about the call itself.
    asks_about: Literal["host", "held_files"] | None = None
    # Why untrusted text may have chosen where the call sends, if it may have.
    doubt: str | None = None
    replaces_file: bool = False
    # The path of the background job's log that the call reads, if it reads one.
    job_log: str | None = None
    # Asks the approver about a network host that is not listed.
    ask_host: Callable[[str, int, threading.Event], bool] | None = None
    # The folder and variables that this call inherits. The terminal's rules may have removed some.
    state: ShellState = field(default_factory=ShellState)
    # `allow_commands` lets this call run, so nothing that earlier calls left may affect it.
    runs_unasked_by_name: bool = False

    # The digest of the key, if the call is to run at most once.
    key_digest: str = ""
    # For the log: who approved, under which grant, and so on.
    notes: dict[str, Any] = field(default_factory=dict)
    # The record that the log is still owed, should the call be interrupted.
    owed: Kind | None = "rejection"

    @property
    def filesystem(self) -> Filesystem:
        """The call's access to the workspace. A wrapped server's tools have the server's access."""
        if self.tool is None:
            return self.host_access
        return server_access(self.mode) if self.is_served else self.tool.filesystem

    @property
    def network(self) -> tuple[str, ...]:
        """The hosts that it may reach, as the policy spells them."""
        if self.result.dry_run:
            return ()
        own = self.tool.network if self.tool else None
        return self.sandbox.network if own is None else own

    @property
    def asks_network(self) -> bool:
        if not self.may_ask_network or self.result.dry_run:
            return False
        return self.tool is None or self.tool.network is None  # A tool's own list is final.

    @property
    def has_network(self) -> bool:
        return bool(self.network) or self.asks_network

    @property
    def takes_sockets(self) -> bool:
        """The host's sockets go to the calls that `sandbox.network` serves."""
        return not self.result.dry_run and (self.tool is None or self.tool.network is None)

    @property
    def sockets(self) -> tuple[str, ...]:
        """The host's unix sockets that it may connect to, as the policy spells them."""
        return self.sandbox.sockets if self.takes_sockets else ()

    @property
    def acts_outside(self) -> bool:
        return self.has_network or bool(self.sockets)

    @property
    def is_served(self) -> bool:
        return self.tool is not None and isinstance(self.tool.implementation, Served)

    @property
    def persistent(self) -> bool:
        return self.saved_states is not None and (self.tool is None or self.tool.runs_model_code)

    @property
    def types_to(self) -> str | None:
        """If the call types to an interactive job: the tool that starts such jobs."""
        code = self.tool and self.tool.implementation
        return code.tool if isinstance(code, JobInput) else None

    @property
    def is_interactive(self) -> bool:
        """Whether it starts an interactive job, or types to one."""
        is_shell = self.tool is not None and self.tool.shell_argument is not None
        return bool(self.types_to) or (is_shell and self.arguments.get("interactive") is True)

    @property
    def is_server(self) -> bool:
        return self.command is not None and self.command.stdio == "pipes"

    @property
    def is_builtin(self) -> bool:
        """Whether only our own code runs."""
        return self.tool is not None and isinstance(self.tool.implementation, Builtin)

    @property
    def is_in_image(self) -> bool:
        """The file built-ins and Python functions need the host's Python, so they stay outside."""
        if self.command:
            return bool(self.sandbox.image) and not self.command.module
        code = self.tool and self.tool.implementation
        return bool(self.sandbox.image) and isinstance(code, Command | JobInput | PythonCode)

    @property
    def uses_cache(self) -> bool:
        """A tool that may not write gets no folder that outlasts its call. An image has its own."""
        is_writer = self.filesystem == "write" and not (self.is_builtin or self.is_in_image)
        return self.sandbox.cache and is_writer

    @property
    def is_reviewed(self) -> bool:
        return self.mode == "review" and self.origin == "model"

    @property
    def is_rejected(self) -> bool:
        return self.result.status == "rejected"

    def update(self, **fields: Any) -> None:
        self.result = replace(self.result, **fields)

    def reject(self, *findings: Finding) -> None:
        """Does nothing without a finding. The first one decides."""
        if findings:
            self.update(status="rejected", findings=list(findings), rule=findings[0].rule)

    def warn(self, *alerts: Alert) -> None:
        if alerts:
            self.update(warnings=[*self.result.warnings, *alerts])


def server_access(mode: Mode | None) -> Filesystem:
    return "read" if mode == "read-only" else "write"


def new_id() -> str:
    return os.urandom(8).hex()
