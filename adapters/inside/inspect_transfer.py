"""Copies one file in or out for Inspect. It runs in the sandbox, as a script.

There, a link leads only where a command could go, and what the policy hides stays hidden.

    write PATH               stdin becomes the file
    read PATH COPY LENGTH    up to LENGTH bytes of the file become a new file, COPY

A failure prints its error number.
"""

import errno
import os
import shutil
import stat
import sys

_CHUNK = 1 << 20


def _open_regular(path: str, flags: int) -> int:
    # Without O_NONBLOCK, a FIFO would hold the call until its time ran out.
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o666)
    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISREG(mode):
        raise OSError(errno.EISDIR if stat.S_ISDIR(mode) else errno.ENXIO, "not a regular file")
    return descriptor


def _write(path: str) -> None:
    folder = os.path.dirname(path)
    if folder and not os.path.lexists(folder):
        os.makedirs(folder, exist_ok=True)
    with open(path, "wb", opener=_open_regular) as file:
        shutil.copyfileobj(sys.stdin.buffer, file)


def _read(path: str, copy: str, length: str) -> None:
    left = int(length)
    with open(path, "rb", opener=_open_regular) as file, open(copy, "xb") as target:
        while chunk := file.read(min(left, _CHUNK)):
            left -= target.write(chunk)


if __name__ == "__main__":
    try:
        if sys.argv[1] == "write":
            _write(*sys.argv[2:])
        else:
            _read(*sys.argv[2:])
    except OSError as error:
        print(error.errno)
        sys.exit(1)
