"""Chooses a backend by name."""

import sys
from collections.abc import Sequence

from fumehood.profiles.backend import Backend

BACKENDS = ("auto", "bubblewrap", "landlock", "seatbelt", "directory")


def select_backend(name: str, untrusted: Sequence[str]) -> Backend:
    """`untrusted` are the places that tools can write, from which no program may be run.

    Only `auto` chooses, and it never chooses a backend that the kernel does not enforce where one
    exists for the platform.
    """
    platform = sys.platform
    if name == "auto" and platform == "linux":
        return _for_linux(untrusted)
    if name == "auto":
        name = {"darwin": "seatbelt", "win32": "directory"}.get(platform, "bubblewrap")
    if name == "directory" and platform == "win32":
        from fumehood.profiles.windows.backend import WindowsDirectory

        return WindowsDirectory()
    if name == "directory":
        from fumehood.profiles.directory import Directory

        return Directory()
    if name == "bubblewrap" and platform == "linux":
        from fumehood.profiles.linux.bubblewrap.backend import Bubblewrap

        return Bubblewrap()
    if name == "landlock" and platform == "linux":
        from fumehood.profiles.linux.landlock.backend import Landlock

        return Landlock()
    if name == "seatbelt" and platform == "darwin":
        from fumehood.profiles.macos.backend import Seatbelt

        return Seatbelt()
    from fumehood.profiles.foreign import Foreign

    return Foreign(name)


def _for_linux(untrusted: Sequence[str]) -> Backend:
    from fumehood.profiles.linux.bubblewrap.bwrap import why_unusable

    reason = why_unusable(untrusted)
    if reason is None:
        return select_backend("bubblewrap", untrusted)
    from fumehood.profiles.linux.landlock.backend import Landlock

    landlock = Landlock()
    if landlock.why_unusable():
        return select_backend("bubblewrap", untrusted)  # Each call then says why it cannot start.
    landlock.second_choice_because = reason
    return landlock
