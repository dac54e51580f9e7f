"""The modules that fumehood imports on first use, and the two reasons to import them early."""

import contextlib
import functools
import importlib
import sys
import threading
import warnings
from collections.abc import Sequence

from fumehood.profiles.forks import no_fork
from fumehood.profiles.profile import within_any
from fumehood.workspace.paths.spelling import real_path

_LATE = (
    *("asyncio", "base64", "concurrent.futures.thread", "difflib", "logging", "urllib.parse"),
    *("idna", "ipaddress", "jsonschema_rs", "pathspec", "psutil", "pyseccomp", "pydantic_core"),
    *("polib", "tempfile", "fumehood.language.templates"),
    "fumehood.executor.admission.shell.allowed",
    "fumehood.executor.admission.remote_approval",
    "fumehood.executor.formats.reading",
    "fumehood.executor.changes.git_configs",
    "fumehood.executor.changes.on_copy",
    "fumehood.executor.host.forking",
    "fumehood.executor.host.history",
    "fumehood.executor.host.image_files",
    "fumehood.executor.planning.in_image",
    "fumehood.audit.reading",
    "fumehood.workspace.tracking.inotify",
    "fumehood.profiles.linux.inside.observer",
    "fumehood.profiles.linux.landlock.backend",
    "fumehood.profiles.linux.bubblewrap.image",
    "fumehood.profiles.linux.bubblewrap.network",
    "fumehood.profiles.network.credential_proxy",
    "fumehood.profiles.network.proxy",
    "fumehood.profiles.scratch",
)


def guard_imports(trusted: Sequence[str], untrusted: Sequence[str]) -> None:
    """A child that can write to a folder on the import path could plant a module for us to load."""
    trusted = [real_path(path) for path in trusted]
    for folder in (real_path(folder) for folder in sys.path if isinstance(folder, str)):
        if within_any(folder, untrusted) and not within_any(folder, trusted):
            _import_now()
            warnings.warn(
                f"tools can write to {folder}, which is on this program's import path, so a tool "
                "could plant a module there for it to import; use a separate workspace, or "
                "`python -P`",
                RuntimeWarning,
                stacklevel=3,
            )
            return


@functools.cache
def _import_now() -> None:
    for name in _LATE:
        # A module of another platform fails here. A needed module reports its error on first use.
        with no_fork, contextlib.suppress(ImportError, OSError, RuntimeError, AttributeError):
            importlib.import_module(name)


def guard_forks() -> None:
    """A module that one thread is importing as another forks stays locked in the worker."""
    if threading.current_thread() is not threading.main_thread():
        _import_now()
