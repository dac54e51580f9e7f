"""Gives a staged call on the fast path its view of the workspace, as bubblewrap would."""

import os

from fumehood.profiles.linux.inside import kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fumehood.profiles.linux.inside.messages import Overlay, Staging

_NO_FOLLOW = os.O_PATH | os.O_NOFOLLOW


def mount(staging: "Staging") -> None:
    """`mounts.confirm` later checks each guard, since a path here may have led through a link."""
    for overlay in staging["overlays"]:
        _mount_with_guards(overlay)
    folder = os.open(staging["folder"], _NO_FOLLOW)
    kernel.mask_folder(folder)
    os.close(folder)


def _mount_with_guards(overlay: "Overlay") -> None:
    path = overlay["path"]
    covered = os.open(path, _NO_FOLLOW)
    layers = [os.open(overlay[name], _NO_FOLLOW) for name in ("lower", "upper", "work")]
    kernel.mount_overlay(path, *layers)
    for name in overlay["guards"]:
        guard = os.open(name, _NO_FOLLOW, dir_fd=covered)
        # A guard goes when the host replaces its file. We would then mount the secret itself.
        if not kernel.is_mount_point(guard):
            raise RuntimeError(f"{path}/{name} changed while the sandbox was starting")
        target = os.open(f"{path}/{name}", _NO_FOLLOW)
        kernel.bind(f"/proc/self/fd/{guard}", f"/proc/self/fd/{target}")
        os.close(guard)
        os.close(target)
    for descriptor in (covered, *layers):
        os.close(descriptor)
