"""Where a path from a model really leads."""

import contextlib
import os
import re
import stat
from typing import Literal, NamedTuple

from fumehood.workspace.paths.files import is_link
from fumehood.workspace.paths.spelling import real_path

LONGEST_PATH = 4000
_LONGEST_NAME = 255
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
# Windows cannot open or delete these, whatever their extension, and workspaces get shared.
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\.|$)", re.IGNORECASE)
_DRIVE_ROOT = re.compile(r"[A-Za-z]:/")
_NOT_IN_WINDOWS_NAMES = re.compile(r'[*?"<>|]')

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
    if len(path) > LONGEST_PATH:
        return f"is longer than {LONGEST_PATH} characters"
    if _CONTROL.search(path):
        return "holds a control character"
    if problem := unspellable(path):
        return problem
    if any(len(name.encode()) > _LONGEST_NAME for name in path.split("/")):
        return f"has a name longer than {_LONGEST_NAME} bytes"
    return None


def unspellable(text: str) -> str | None:
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return "holds a character that the host's locale lacks; the host needs PYTHONUTF8=1"
    return None


def is_device_name(path: str) -> bool:
    return any(_DEVICE.match(name) for name in path.split("/"))


def windows_hazard(path: str) -> tuple[str, str] | None:
    """A code and a reason, if Windows would take the path for more than a plain file's name.

    Decided from the text, since merely resolving a network path contacts its server.
    """
    path = path.replace("\\", "/")
    if path.startswith(("//", "/??/")):
        return "path_traversal", "is a network or device path"
    if path.startswith("/"):
        return "path_traversal", "starts at the root of a drive"
    if _DRIVE_ROOT.match(path):
        path = path[3:]
    if ":" in path:
        return "invalid_path", "holds a colon, which names a drive or an alternate data stream"
    if found := _NOT_IN_WINDOWS_NAMES.search(path):
        return "invalid_path", f"holds {found[0]!r}, which no name on Windows may"
    if is_device_name(path):
        return "reserved_name", "is a device's name on Windows"
    if any(name.endswith((".", " ")) for name in path.split("/") if name not in (".", "..")):
        return "invalid_path", "has a name that ends in a dot or a space, which Windows drops"
    return None


def relative_to(workspace: str, real: str) -> str | None:
    """With forward slashes on every platform. None if `real` lies outside."""
    drives = {os.path.splitdrive(path)[0].lower() for path in (workspace, real)}
    inside = len(drives) == 1 and os.path.commonpath([workspace, real]) == workspace
    return os.path.relpath(real, workspace).replace(os.sep, "/") if inside else None


def locate(workspace: str, path: str) -> Location:
    """Resolve a well-formed path against a workspace whose own path has no links."""
    try:
        real = real_path(os.path.join(workspace, path), known=workspace)
    except (OSError, RecursionError):  # A child made a chain of links, or is changing one.
        return Location(path, None, "other")
    relative = relative_to(workspace, real)
    return Location(real, relative, "other" if relative is None else _kind(real))


def folder_named(workspace: str, path: str) -> str | None:
    """The workspace's folder that a model's path leads to, if it leads to one."""
    if malformed(path) or (os.name == "nt" and windows_hazard(path)):
        return None
    location = locate(workspace, path)
    return location.relative if location.kind == "folder" else None


def is_alias(workspace: str, path: str) -> bool:
    """Whether a path leads through a link in the workspace, or to a file that has other names."""
    step = os.path.join(workspace, path)
    with contextlib.suppress(OSError):
        status = os.lstat(step)
        if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
            return True
    while step != os.path.dirname(step):
        parent = os.path.dirname(step)
        with contextlib.suppress(OSError):
            if is_link(os.lstat(step)) and locate(workspace, parent).relative is not None:
                return True
        step = parent
    return False


def _kind(path: str) -> Kind:
    try:
        mode = os.lstat(path).st_mode
    except FileNotFoundError:
        return "absent"
    except OSError:
        return "other"
    return "file" if stat.S_ISREG(mode) else "folder" if stat.S_ISDIR(mode) else "other"
