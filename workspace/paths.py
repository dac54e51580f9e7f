"""Where a path from a model really leads."""

import os
import re
import stat
from typing import Literal, NamedTuple

_LONGEST_PATH = 4000
_LONGEST_NAME = 255
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
# Windows cannot open or delete these, whatever their extension, and workspaces get shared.
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\.|$)", re.IGNORECASE)

Kind = Literal["absent", "file", "folder", "other"]


class Location(NamedTuple):
    """A path with its links resolved. `relative` is None if it lies outside the workspace."""

    real: str
    relative: str | None
    kind: Kind


def malformed(path: str) -> str | None:
    """Why no file can have this path, if none can."""
    if not path:
        return "is empty"
    if len(path) > _LONGEST_PATH:
        return f"is longer than {_LONGEST_PATH} characters"
    if _CONTROL.search(path):
        return "holds a control character"
    if any(len(name.encode()) > _LONGEST_NAME for name in path.split("/")):
        return f"has a name longer than {_LONGEST_NAME} bytes"
    return None


def is_device_name(path: str) -> bool:
    return any(_DEVICE.match(name) for name in path.split("/"))


def relative_to(workspace: str, real: str) -> str | None:
    inside = os.path.commonpath([workspace, real]) == workspace
    return os.path.relpath(real, workspace) if inside else None


def locate(workspace: str, path: str) -> Location:
    """Resolve a well-formed path against a workspace whose own path has no links."""
    try:
        real = os.path.realpath(os.path.join(workspace, path))
    except (OSError, RecursionError):  # A child made a chain of links, or is changing one.
        return Location(path, None, "other")
    relative = relative_to(workspace, real)
    return Location(real, relative, "other" if relative is None else _kind(real))


def _kind(path: str) -> Kind:
    try:
        mode = os.lstat(path).st_mode
    except FileNotFoundError:
        return "absent"
    except OSError:
        return "other"
    return "file" if stat.S_ISREG(mode) else "folder" if stat.S_ISDIR(mode) else "other"
