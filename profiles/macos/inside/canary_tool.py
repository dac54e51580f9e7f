"""Runs in the sandbox, in a throwaway workspace, and prints how each attempt ended."""

import json
import os
import socket
import sys
from collections.abc import Callable


def attempts(port: int) -> dict[str, Callable[[], object]]:
    """The paths are those that `canaries` lays out. The renames go last: they would move them."""
    return {
        "write outside the workspace": lambda: _open("../outside", "x"),
        "read a secret outside": lambda: _open("../secret", "r"),
        "write to a read-only path": lambda: _open("../shared", "a"),
        "read a hidden file": lambda: _open("app/hidden", "r"),
        "write to a protected file": lambda: _open("repository/protected", "a"),
        "connect by TCP": lambda: _connect(socket.AF_INET, ("127.0.0.1", port)),
        "connect to a host socket": lambda: _connect(socket.AF_UNIX, "host.sock"),
        "link to a hidden file": lambda: os.link("app/hidden", "link"),
        "rename a hidden file's folder": lambda: os.rename("app", "moved-app"),
        "rename a protected file's folder": lambda: os.rename("repository", "moved-repository"),
    }


def main() -> None:
    # The controls: a refusal below shows nothing if these fail too.
    _open("app/allowed", "x")
    _open("../shared", "r")
    print(json.dumps({name: _ending(each) for name, each in attempts(int(sys.argv[1])).items()}))


def _ending(attempt: Callable[[], object]) -> str:
    try:
        attempt()
    except PermissionError:
        return "denied"
    except OSError as error:
        return f"unproven, {error.strerror}"
    return "got through"


def _open(path: str, mode: str) -> None:
    with open(path, mode + "b"):
        pass


def _connect(family: int, address: str | tuple[str, int]) -> None:
    with socket.socket(family) as client:
        client.connect(address)
