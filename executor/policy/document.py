"""A policy as data. The classes mirror the file; `policy_file` validates one against them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

Mode = Literal["read-only", "confirm", "review", "auto"]
Filesystem = Literal["none", "read", "append", "write"]
Risk = Literal["low", "medium", "high", "forbidden"]


class _Table:
    # Plain dataclasses, so that a preset costs no import of pydantic.
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "strict": True}


@dataclass(frozen=True, kw_only=True)
class RateLimit(_Table):
    calls: int
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Session(_Table):
    mode: Mode | None = None
    tools: tuple[str, ...] | None = None
    programs: tuple[str, ...] | None = None
    deny: tuple[str, ...] = ()
    deny_commands: tuple[str, ...] = ()
    rate_limits: dict[str, RateLimit] = field(default_factory=dict)
    approval_timeout: float = 300
    scan: bool = False
    require_kernel: bool = False
    effects: bool = True


@dataclass(frozen=True, kw_only=True)
class Sandbox(_Table):
    """None stands for a default, which for time and output differs when a command streams."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    timeout: float | None = None
    cpu: float | None = None
    processes: int | None = None
    memory: int | str | None = None
    file_size: int | str | None = None
    scratch: int | str | None = None
    max_output: int | str | None = None


@dataclass(frozen=True, kw_only=True)
class Permissions(_Table):
    filesystem: Filesystem | None = None
    network: Literal["none"] = "none"
    scope: Literal["sandbox_only"] = "sandbox_only"


@dataclass(frozen=True, kw_only=True)
class ToolEntry(_Table):
    name: str
    description: str | None = None
    command: tuple[str, ...] | None = None
    function: str | None = None
    paths: tuple[str, ...] = ()
    risk_level: Risk | None = None
    permissions: Permissions = Permissions()
    parameters: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class GlobalRules(_Table):
    max_content_length: int | None = None
    allowed_extensions: tuple[str, ...] | None = None
    blocked_patterns: tuple[str, ...] = ()
    audit_log: str | None = None


@dataclass(frozen=True, kw_only=True)
class Document(_Table):
    session: Session = Session()
    sandbox: Sandbox = Sandbox()
    tools: tuple[ToolEntry, ...] = ()
    global_rules: GlobalRules = GlobalRules()


@dataclass(frozen=True)
class Policy:
    """The host's rules. Make one with `Policy.load` or `Policy.from_dict`."""

    _document: Document = field(repr=False)
    # For messages and the log: a preset's name, a file's path or "policy".
    _name: str
    _file: str | None = field(default=None, repr=False)

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "Policy":
        """A preset by name, or a TOML or JSON file by path."""
        from fumehood.executor.policy.presets import PRESETS

        if isinstance(source, str) and source in PRESETS:
            return cls(PRESETS[source], source)
        from fumehood.executor.policy.file import load_document

        path = os.fspath(source)
        return cls(load_document(path), path, os.path.abspath(path))

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> "Policy":
        """A policy with the file's structure. Relative paths start from the current folder."""
        from fumehood.executor.policy.file import validate_document

        return cls(validate_document(document, "policy", os.getcwd()), "policy")
