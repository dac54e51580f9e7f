"""The public face of a policy."""

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

from fumehood.executor.errors import require
from fumehood.executor.policy.document import Document
from fumehood.executor.policy.presets import PRESETS
from fumehood.executor.policy.sizes import parse_size


@dataclasses.dataclass(frozen=True)
class Policy:
    """The host's rules. Make one with `Policy.load` or `Policy.from_dict`."""

    _document: Document = dataclasses.field(repr=False)
    # For messages and the log: a preset's name, a file's path or "policy".
    _name: str
    _file: str | None = dataclasses.field(default=None, repr=False)

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "Policy":
        """A preset by name, or a TOML or JSON file by path."""
        require("policy", source, str | os.PathLike, "a preset's name, a path, a dict or a Policy")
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

    def to_dict(self) -> dict[str, Any]:
        """As `from_dict` takes it. Paths are absolute, sizes are bytes, and None is the default."""
        document = json.loads(json.dumps(dataclasses.asdict(self._document)))
        sandbox, sizes = document["sandbox"], ("memory", "file_size", "scratch", "max_output")
        sandbox |= {name: parse_size(sandbox[name]) for name in sizes if sandbox[name]}
        return dict(document)
