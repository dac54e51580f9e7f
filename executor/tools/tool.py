"""What a tool is: its definition for the model, its rights and what runs in the child."""

from dataclasses import dataclass
from typing import Any

from fumehood.executor.policy.document import Filesystem, Risk


@dataclass(frozen=True)
class Builtin:
    name: str


@dataclass(frozen=True)
class Command:
    template: tuple[str, ...]


@dataclass(frozen=True)
class FileFunction:
    """Named by a policy. The file is only ever imported in a child."""

    file: str
    name: str
    # Installed modules that it imports, which a backend may load ahead of time.
    imports: tuple[str, ...] = ()


@dataclass(frozen=True)
class PickledFunction:
    pickled: bytes
    # Host files that the pickle was made from, which children must not change.
    sources: tuple[str, ...]
    imports: tuple[str, ...]


Implementation = Builtin | Command | FileFunction | PickledFunction


@dataclass(frozen=True, kw_only=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    filesystem: Filesystem = "none"
    paths: tuple[str, ...] = ()
    risk_level: Risk = "medium"
    # None for a tool that can be checked but not run.
    implementation: Implementation | None = None

    @property
    def builtin(self) -> str | None:
        return self.name if isinstance(self.implementation, Builtin) else None

    @property
    def writes(self) -> bool:
        return self.filesystem in ("append", "write")
