"""The public `Policy` class."""

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

from fumehood.executor.errors import require
from fumehood.executor.policy.document import Document
from fumehood.executor.policy.presets import PRESETS
from fumehood.executor.policy.sizes import parse_size

_SIZES = ("max_reply", "memory", "file_size", "scratch", "max_output", "cache_size", "disk")


@dataclasses.dataclass(frozen=True)
class Policy:
    """The host's rules. Make one with `Policy.load` or `Policy.from_dict`."""

    _document: Document = dataclasses.field(repr=False)
    # For messages and the log: a preset's name, a file's path or "policy".
    _name: str
    _file: str | None = dataclasses.field(default=None, repr=False)
    # The files that the policy extends.
    _parents: tuple[str, ...] = dataclasses.field(default=(), repr=False)

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "Policy":
        """A preset by name, or a TOML or JSON file by path."""
        require("policy", source, str | os.PathLike, "a preset's name, a path, a dict or a Policy")
        if isinstance(source, str) and source in PRESETS:
            return cls(PRESETS[source], source)
        from fumehood.executor.policy.file import load_file

        path = os.fspath(source)
        document, files = load_file(path)
        return cls(document, path, files[0], files[1:])

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> "Policy":
        """A policy with the file's structure. Relative paths start from the current folder."""
        from fumehood.executor.policy.file import load_data

        loaded, parents = load_data(document, "policy", os.getcwd())
        return cls(loaded, "policy", None, parents)

    def to_dict(self) -> dict[str, Any]:
        """The input of `from_dict`. Paths are absolute, sizes are bytes, and None is a default."""
        document = json.loads(json.dumps(dataclasses.asdict(self._document)))
        for table in (document["session"], document["sandbox"]):
            table.update({name: parse_size(table[name]) for name in _SIZES if table.get(name)})
        return dict(document)

    def disposable_by_default(self) -> "Policy":
        """For a workspace that you will throw away: `disposable` is true, unless it was set."""
        sandbox = self._document.sandbox
        sandbox = dataclasses.replace(sandbox, disposable=sandbox.disposable is not False)
        document = dataclasses.replace(self._document, sandbox=sandbox)
        return dataclasses.replace(self, _document=document)


def as_policy(source: str | os.PathLike[str] | Policy | Mapping[str, Any]) -> Policy:
    if isinstance(source, Policy):
        return source
    return Policy.from_dict(source) if isinstance(source, Mapping) else Policy.load(source)
