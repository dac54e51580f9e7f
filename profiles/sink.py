"""Takes one of a child's streams, with flat memory whatever the child writes."""

import os
import select
import sys

from fumehood.profiles.backend import Output

_TAIL = 1 << 14


class Sink:
    """Takes one stream: keeps or forwards its start, remembers its end and counts it all."""

    def __init__(self, keep: int | None, forward_to: int | None = None, lookahead: int = 0) -> None:
        self.size = 0
        self._keep = sys.maxsize if keep is None else keep
        self._forward_to = forward_to
        self._lookahead = lookahead if forward_to is None else 0
        self._kept = bytearray()
        self._tail = b""
        self._lost: str | None = None

    def feed(self, chunk: bytes) -> None:
        wanted = chunk[: max(0, self._keep + self._lookahead - self.size)]
        self.size += len(chunk)
        self._tail = (self._tail + chunk[-_TAIL:])[-_TAIL:]
        if self._forward_to is None:
            self._kept += wanted
            return
        while wanted:
            if sys.platform != "win32":  # The host's descriptor may be non-blocking.
                select.select([], [self._forward_to], [])
            try:
                wanted = wanted[os.write(self._forward_to, wanted) :]
            except BlockingIOError:
                continue
            except OSError as error:
                self._lost = None if isinstance(error, BrokenPipeError) else error.strerror
                raise

    def output(self) -> Output:
        kept, past_the_cut = bytes(self._kept[: self._keep]), bytes(self._kept[self._keep :])
        return Output(kept, self._tail, self.size, self.size > self._keep, past_the_cut, self._lost)
