"""Reads the text that names an image, and tells cheaply whether what it names has changed."""

import os
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from fumehood.executor.common.digests import json_digest
from fumehood.executor.images.inside.layers import ImageError
from fumehood.profiles.profile import within, within_any
from fumehood.profiles.programs import UntrustedLinkError, resolve
from fumehood.workspace.paths.nodes import Stamp
from fumehood.workspace.tracking.snapshot import snapshot

REGISTRY, STORED = "docker://", "stored://"
_DOCKERFILE = re.compile(r"(.*\.)?(Docker|Container)file(\.(?!tar|tgz).*)?", re.IGNORECASE)


class Source(NamedTuple):
    kind: Literal["files", "registry", "build"]
    # A real path, which for a build is its context; or the name in a registry.
    place: str
    # A tag among several images in `place`; or a build's Dockerfile.
    part: str | None = None

    def key(self) -> str:
        """It changes with any file of the source, and reads none of them."""
        if self.kind == "registry":
            return json_digest(self)
        files = [self.place, *([self.part] if self.kind == "build" and self.part else [])]
        stamps = [Stamp.of(os.stat(path)) for path in files]
        beneath = snapshot(self.place).stamps if stamps[0].is_folder else {}
        return json_digest([self, stamps, beneath])


def read_source(text: str, untrusted: Sequence[str]) -> Source:
    """Raises ImageError."""
    if "\0" in text or not text:
        raise ImageError("it is not a valid path or image name")
    if text.startswith(REGISTRY):
        return Source("registry", text.removeprefix(REGISTRY))
    path, part = _split(text)
    real = trusted_path(path, untrusted)
    if not (os.path.isdir(real) or os.path.isfile(real)):
        raise ImageError("it is neither a folder nor a regular file")
    if part and os.path.isfile(os.path.join(real, part)):
        return Source("build", real, trusted_path(os.path.join(real, part), untrusted))
    if not part and os.path.isfile(real) and _DOCKERFILE.fullmatch(os.path.basename(path)):
        return Source("build", trusted_path(os.path.dirname(path), untrusted), real)
    return Source("files", real, part)


def trusted_path(path: str, untrusted: Sequence[str]) -> str:
    """The real path, if no tool can change what is there. Raises ImageError."""
    try:
        real = resolve(os.path.abspath(path), untrusted)[0]
    except UntrustedLinkError as error:
        raise ImageError(f"tools can write the link {error}, which leads to it") from None
    if within_any(real, untrusted) or any(within(each, real) for each in untrusted):
        raise ImageError(
            f"tools can write in {real}; keep it apart from the workspace and the writable paths"
        )
    return real


def _split(text: str) -> tuple[str, str | None]:
    """PATH or PATH:PART. Both may hold colons, so the longest path that exists is taken."""
    path = text
    while not os.path.exists(path):
        path, colon, _ = path.rpartition(":")
        if not colon:
            raise ImageError(f"it does not exist; for an image in a registry, write {REGISTRY}NAME")
    return path, text[len(path) + 1 :] or None
