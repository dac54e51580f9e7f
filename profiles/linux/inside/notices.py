"""Seccomp notification: a tool's system call waits until the first process has answered it.

A tool can change its memory and its descriptors after we have looked at them. So `proceed` is only
for a call whose arguments are plain numbers, or one that the kernel itself confines. Any other call
must be made here, from our own copy of its arguments.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import contextlib
import errno
import fcntl
import io
import os
import select
import struct

from fumehood.profiles.inside import channel
from fumehood.profiles.linux.inside import kernel

# The operation, the errno and the target of something that a tool was refused.
Refusal = tuple[str, int, str]
AT_FDCWD = -100
# A `sendmsg` with this flag is never held, since that is how the listener reaches its reader.
UNWATCHED = _socket.MSG_DONTROUTE

_RECEIVE, _SEND, _IS_VALID, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_SET_FLAGS, _WAKE_ON_THIS_CORE = 0x40082104, 1
_CONTINUE, _AS_THE_RESULT = 1, 2
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")  # id, pid, flags, call, architecture, address, arguments
_RESPONSE, _ADDITION = struct.Struct("=QqiI"), struct.Struct("=QIIII")
_LONGEST_PATH = 4096


def submit(call_number: int, program: bytes, flags: int, handover: _socket.socket) -> None:
    """In the tool's process: loads the filter, and passes its listener to the other end."""
    listener = kernel.load_filter(call_number, program, kernel.NEW_LISTENER | flags)
    rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))]
    handover.sendmsg([b"."], rights, UNWATCHED)
    os.close(listener)


class Listener:
    """The calls of one tool and its descendants. It stays open while a notice refers to it."""

    def __init__(self, descriptor: int, names: dict[int, str]) -> None:
        self.file, self._names = io.FileIO(descriptor), names
        self._poller = select.poll()
        self._poller.register(descriptor, select.POLLIN)
        with contextlib.suppress(OSError):  # This only saves time, and needs Linux 6.6.
            fcntl.ioctl(descriptor, _SET_FLAGS, _WAKE_ON_THIS_CORE)

    @classmethod
    def take(cls, handover: _socket.socket, names: dict[int, str]) -> "Listener | None":
        """The other side of `submit`. None if the tool did not get that far."""
        with contextlib.closing(handover):
            descriptors = channel.receive_bytes(handover, 1)[1]
        return cls(descriptors[0], names) if descriptors else None

    def receive(self) -> "Notice | None":
        """Never waits. Raises EOFError once none of its processes is left."""
        events = sum(event for _, event in self._poller.poll(0))
        if events & select.POLLHUP:
            raise EOFError
        if events & select.POLLIN:
            with contextlib.suppress(OSError):  # The caller was interrupted or killed.
                received = fcntl.ioctl(self.file, _RECEIVE, bytes(_NOTIFICATION.size))
                identity, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(received)
                return Notice(self.file, identity, pid, self._names[number], arguments)
        return None


class Notice:
    """One call that waits. `pid` is its thread. The methods that read raise OSError."""

    def __init__(
        self, listener: io.FileIO, identity: int, pid: int, name: str, arguments: list[int]
    ) -> None:
        self._listener, self._identity = listener, identity
        self.pid, self.name, self.arguments = pid, name, arguments

    def number(self, index: int) -> int:
        """An argument of type `int`, of which the kernel reads 32 bits."""
        return (self.arguments[index] + (1 << 31) & 0xFFFFFFFF) - (1 << 31)

    def read(self, address: int, size: int) -> bytes:
        """Exactly these bytes of the caller's memory."""
        data = self._read_up_to(address, size) if size else b""
        if len(data) < size:
            raise failure(errno.EFAULT)
        return data

    def text(self, index: int) -> bytes:
        """The string that an argument points to."""
        data = self._read_up_to(self.arguments[index], _LONGEST_PATH)
        if b"\0" not in data:
            raise failure(errno.ENAMETOOLONG if len(data) == _LONGEST_PATH else errno.EFAULT)
        return data[: data.index(0)]

    def pin(self, descriptor: int) -> int:
        """Our own O_PATH descriptor for one of the caller's, or for its working folder."""
        try:
            return self.open("cwd" if descriptor == AT_FDCWD else f"fd/{descriptor}", os.O_PATH)
        except FileNotFoundError:
            raise failure(errno.EBADF) from None

    def open(self, name: str, flags: int = os.O_RDONLY) -> int:
        """Opens one of the caller's files in /proc."""
        descriptor = os.open(f"/proc/{self.pid}/{name}", flags)
        try:  # If the call no longer waits, the number may be another process's by now.
            fcntl.ioctl(self._listener, _IS_VALID, struct.pack("=Q", self._identity))
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def proceed(self) -> None:
        self._send(0, _CONTINUE)

    def succeed(self) -> None:
        self._send(0, 0)

    def fail(self, number: int | None) -> None:
        self._send(-(number or errno.EIO), 0)

    def give(self, descriptor: int, flags: int) -> None:
        """The call returns a copy of our descriptor. Of `flags`, only O_CLOEXEC counts."""
        addition = self._identity, _AS_THE_RESULT, descriptor, 0, flags & os.O_CLOEXEC
        self._reply(_ADD_DESCRIPTOR, _ADDITION.pack(*addition))

    def _send(self, error: int, flags: int) -> None:
        with contextlib.suppress(FileNotFoundError):  # The caller has been killed.
            self._reply(_SEND, _RESPONSE.pack(self._identity, 0, error, flags))

    def _reply(self, request: int, body: bytes) -> None:
        # Interrupted, the kernel may count the call as answered without adding the descriptor.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        try:
            fcntl.ioctl(self._listener, request, bytearray(body))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _read_up_to(self, address: int, size: int) -> bytes:
        memory = self.open("mem")
        try:
            return os.pread(memory, size, address)
        except (OSError, OverflowError):
            raise failure(errno.EFAULT) from None
        finally:
            os.close(memory)


def failure(number: int) -> OSError:
    """Raised by whoever answers a notice, it fails the call with this errno."""
    return OSError(number, os.strerror(number))
