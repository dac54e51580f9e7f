"""What the caller gets back for every call, however it ends."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from fumehood.audit.text import json_line
from fumehood.executor.formats.answer import in_models_terms
from fumehood.executor.formats.excerpts import Excerpt
from fumehood.executor.formats.reply import Recipient, Reply
from fumehood.profiles.denials import Denial
from fumehood.profiles.job import BackgroundJob, Connection, Enforcement, Limit, Usage

Status = Literal[
    "executed", "failed", "killed", "rejected", "sandbox_error", "allowed", "needs_approval"
]
Layer = Literal[
    "proposal",
    "registry",
    "schema",
    "permission",
    "path",
    "content",
    "rules",
    "grant",
    "rate",
    "approval",
]
_NOT_IN_JSON = ("value", "request", "served", "_reply_to", "_streams", "_redacted", "_parts")


@dataclass(frozen=True)
class Finding:
    """One layer's objection to a call."""

    layer: Layer
    code: str
    message: str
    # The policy key behind the finding, where one is.
    rule: str | None = None


@dataclass(frozen=True)
class Alert:
    """Something that the child did within its rights, and that the host should look at."""

    code: str
    path: str | None
    message: str


@dataclass(frozen=True)
class Effect:
    """One file or link that a call changed."""

    path: str
    change: Literal["created", "modified", "deleted"]
    sha256: str | None

    @classmethod
    def of(cls, path: str, existed: bool, exists: bool, sha256: str | None) -> "Effect":
        return cls(path, "deleted" if not exists else "modified" if existed else "created", sha256)


@dataclass(frozen=True)
class Snapshot:
    """A point in a workspace's history, to which `restore` can go back."""

    id: str
    name: str | None
    # In seconds since 1970.
    time: float


@dataclass(frozen=True)
class Image:
    """A picture that a tool gave."""

    media_type: str
    # In base64.
    data: str = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class ApprovalRequest:
    """What an approver is asked."""

    tool: str
    # A copy: changing it does not change what runs.
    arguments: dict[str, Any]
    risk_level: Literal["low", "medium", "high", "forbidden"]
    reason: str
    # What `Decision(remember=True)` would cover. None if it cannot be remembered.
    scope: str | None
    # The whole request, safe to print, with known secrets masked.
    text: str
    # Seconds until silence counts as no.
    timeout: float
    # In review mode, what the call has changed in the private copy. Otherwise None.
    effects: list[Effect] | None = None
    diff: str | None = None
    # `scope` in the person's language.
    _shown_scope: str | None = field(default=None, repr=False)
    # What a yes allows: a `call`, a `review`'s changes, `held_files` or a `host`.
    _about: str = field(default="call", repr=False)
    # A digest of the question's content, which is the same in every language.
    _digest: str = field(default="", repr=False)
    # Set once nobody is waiting for the answer any more.
    _withdrawn: threading.Event = field(default_factory=threading.Event, repr=False)


@dataclass(frozen=True, kw_only=True)
class Result:
    """How one call ended. The manual's page on results lists its fields."""

    call_id: str
    provider_call_id: str | None = None
    session_id: str
    tool: str
    status: Status
    findings: list[Finding] = field(default_factory=list)
    rule: str | None = None
    error: str | None = None
    value: Any = None
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""
    truncated: bool = False
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    limit: Limit | None = None
    usage: Usage | None = None
    enforcement: Enforcement
    denials: list[Denial] = field(default_factory=list)
    effects: list[Effect] | None = field(default_factory=list)
    # The changed paths that wait for the owner, whose programs would run or obey them.
    held: list[str] = field(default_factory=list)
    diff: str | None = None
    dry_run: bool = False
    warnings: list[Alert] = field(default_factory=list)
    replayed: bool = False
    images: list[Image] = field(default_factory=list)
    # Whether the call had the ~/.cache that earlier calls left.
    cache: bool = False
    # Whether the workspace was nobody's work, and so had no default guards.
    disposable: bool = False
    # The digest of the image that it ran in.
    image: str | None = None
    # Whether it ran in a sandbox that outlasts it, and what it left running there.
    persistent: bool = False
    jobs: list[BackgroundJob] = field(default_factory=list)
    connections: list[Connection] = field(default_factory=list)
    # The host's unix sockets that the call could connect to.
    sockets: list[str] = field(default_factory=list)
    # The ids of the calls that have brought untrusted text into the session, this one included.
    tainted_by: list[str] = field(default_factory=list)
    # From `check`: what a person would be asked. It is not among the JSON fields.
    request: ApprovalRequest | None = field(default=None, compare=False)
    # From a wrapped server, in MCP's form: what `value` and `images` cannot hold. Not in the JSON.
    served: dict[str, Any] | None = field(default=None, repr=False, compare=False)
    _reply_to: Recipient = field(default=Recipient(), repr=False, compare=False)
    # The streams as a reply shows them, where that differs from what is kept above.
    _streams: Mapping[str, Excerpt] = field(default_factory=dict, repr=False, compare=False)
    # If the fields above are exact: the redacted result, from which replies are made.
    _redacted: "Result | None" = field(default=None, repr=False, compare=False)
    # If it sums up several commands of one proposal: the result of each.
    _parts: tuple["Result", ...] = field(default=(), repr=False, compare=False)

    @property
    def text(self) -> str:
        """The reply's text, for any framework."""
        return str(self._for_model().rendered(lambda reply: reply.text))

    def reply(self, format: str | None = None) -> Any:
        """The message to send back to the model: by default, in the format of the call."""
        from fumehood.executor.formats.known import format_named

        return self._for_model().rendered(format_named(format or self._reply_to.format).reply)

    def _reply(self) -> Reply:
        shown = self._redacted or self
        return Reply(shown.to_dict(), self._reply_to, shown._streams)

    def _for_model(self) -> Reply:
        return in_models_terms(self._reply(), [part._reply() for part in self._parts])

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain JSON types."""
        plain = {name: _plain(v) for name, v in vars(self).items() if name not in _NOT_IN_JSON}
        # The value is JSON already, and may be too large to copy for nothing.
        plain["value"] = self.value
        return plain

    def to_json(self) -> str:
        """One line of JSON that is safe to print."""
        return json_line(self.to_dict())

    @classmethod
    def _from_dict(cls, plain: Mapping[str, Any]) -> Self:
        known = {each.name: plain[each.name] for each in fields(cls) if each.name in plain}
        lists = {
            "findings": Finding,
            "denials": Denial,
            "warnings": Alert,
            "images": Image,
            "jobs": BackgroundJob,
            "connections": Connection,
        }
        for name, kind in lists.items():
            known[name] = [kind(**each) for each in known.get(name, ())]
        known["effects"] = known["effects"] and [Effect(**each) for each in known["effects"]]
        known["usage"] = known["usage"] and Usage(**known["usage"])
        known["enforcement"] = Enforcement(**known["enforcement"])
        return cls(**known)


def _plain(item: Any) -> Any:
    """Like `dataclasses.asdict`, but without its slow deep copy of each of many effects."""
    if isinstance(item, list):
        return [_plain(each) for each in item]
    if hasattr(item, "__dataclass_fields__"):
        return {name: _plain(each) for name, each in vars(item).items()}
    return item
