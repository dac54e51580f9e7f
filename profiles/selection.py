"""Chooses a backend by name."""

import sys

from fumehood.profiles.backend import Backend

BACKENDS = ("auto", "bubblewrap", "seatbelt", "directory")


def select_backend(name: str) -> Backend:
    """There is no fallback to a weaker one."""
    platform = sys.platform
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
    if name == "seatbelt" and platform == "darwin":
        from fumehood.profiles.macos.backend import Seatbelt

        return Seatbelt()
    from fumehood.profiles.foreign import Foreign

    return Foreign(name)
