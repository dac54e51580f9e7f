"""Masks secrets in a server's WebSocket frames (RFC 6455, section 5.2). Pure."""

from fumehood.profiles.network.masking import Masking
from fumehood.profiles.network.upstream import StoppedError

_FINAL, _EXTENSIONS, _CONTROL, _MASKED = 0x80, 0x70, 0x08, 0x80
# The length code that announces a length field, and the bytes of that field.
_LENGTH_FIELDS = {126: 2, 127: 8}
# A longer frame is passed on as several fragments, which keeps the buffer small.
MAX_FRAME_BYTES = 1 << 20


class FrameMasking:
    """A secret is found even if it spans the fragments of a message."""

    def __init__(self, masking: Masking) -> None:
        self._masking, self._buffer = masking, bytearray()

    def feed(self, piece: bytes) -> bytes:
        """The frames that are now complete. Raises StoppedError."""
        self._buffer += piece
        frames = bytearray()
        while frame := self._take_frame():
            flags, payload = frame
            if flags & _CONTROL:
                payload = self._masking.whole(payload)
            else:
                payload = self._masking.feed(payload)
                payload += self._masking.flush() if flags & _FINAL else b""
            frames += _header(flags, len(payload)) + payload
        return bytes(frames)

    def _take_frame(self) -> tuple[int, bytes] | None:
        if len(self._buffer) < 2:
            return None
        flags, code = self._buffer[:2]
        if flags & _EXTENSIONS or code & _MASKED or (flags & _CONTROL and code in _LENGTH_FIELDS):
            raise StoppedError("a WebSocket frame was compressed or invalid")
        start = 2 + _LENGTH_FIELDS.get(code, 0)
        length = int.from_bytes(self._buffer[2:start]) if code in _LENGTH_FIELDS else code
        taken = length if flags & _CONTROL else min(length, MAX_FRAME_BYTES)
        if len(self._buffer) < start + taken:
            return None
        payload = bytes(self._buffer[start : start + taken])
        del self._buffer[: start + taken]
        if taken < length:  # The rest becomes a continuation frame, whose opcode is 0.
            self._buffer[:0] = _header(flags & _FINAL, length - taken)
            flags &= ~_FINAL
        return flags, payload


def _header(flags: int, length: int) -> bytes:
    if length < 126:
        return bytes([flags, length])
    code = 126 if length < 1 << 16 else 127
    return bytes([flags, code]) + length.to_bytes(_LENGTH_FIELDS[code])
