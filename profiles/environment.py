"""The child's environment, built from an allowlist. The backend adds HOME and TMPDIR."""

import os
import re
import sys
from collections.abc import Iterable, Mapping

_INHERITED = (
    "COLORTERM",
    "JAVA_HOME",
    "NO_COLOR",
    "PYENV_VERSION",
    "RBENV_VERSION",
    "RUSTUP_TOOLCHAIN",
    "TERM",
    "VIRTUAL_ENV",
)
_FIXED = {
    # Present without locale files, and keeps error messages in the English that denials read.
    "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",  # Not there before macOS 15.
    "GIT_TERMINAL_PROMPT": "0",
    "PAGER": "cat",
}
# Without SYSTEMROOT no socket opens. The rest are how programs find Windows and each other.
_INHERITED_ON_WINDOWS = (
    *("ALLUSERSPROFILE", "COMMONPROGRAMFILES", "COMMONPROGRAMFILES(X86)", "COMSPEC"),
    *("NUMBER_OF_PROCESSORS", "OS", "PATHEXT", "PROCESSOR_ARCHITECTURE", "PROGRAMDATA"),
    *("PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMW6432", "SYSTEMDRIVE", "SYSTEMROOT"),
    *("USERNAME", "WINDIR"),
)
_FIXED_ON_WINDOWS = {
    # Without this, cmd.exe and CreateProcess would look for a program in the workspace first.
    "NODEFAULTCURRENTDIRECTORYINEXEPATH": "1",
    "PAGER": "",
    # Results are read as UTF-8, and Python would write to a pipe in the local code page.
    "PYTHONIOENCODING": "utf-8",
}
_SECRET_NAME = re.compile(
    r"SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|APIKEY|TOKEN(?!IZ)|(^|_)(KEYS?|PASS|PAT)(_|$)",
    re.IGNORECASE,
)
# Shorter values ("1", "true") would be found everywhere.
_SHORTEST_SECRET = 8


def child_environment(
    host: Mapping[str, str], granted: Iterable[str], *, windows: bool = sys.platform == "win32"
) -> dict[str, str]:
    names, fixed = (*_INHERITED, *granted), _FIXED
    if windows:  # Names ignore case there, and Python gives the host's in capitals.
        names = (*_INHERITED_ON_WINDOWS, *map(str.upper, names))
        fixed = _FIXED | _FIXED_ON_WINDOWS
    inherited = {name: host[name] for name in names if name in host}
    return {**fixed, "PATH": host.get("PATH", os.defpath), **inherited}


def encoded(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}


def secret_variables(host: Mapping[str, str]) -> dict[str, str]:
    """The host's variables whose names mark them as secrets."""
    return {
        name: value
        for name, value in host.items()
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name)
    }
