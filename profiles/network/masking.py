"""Takes secrets out of a reply as it streams past. Pure."""

import re
from collections.abc import Iterable

_FILLER = b"[REDACTED]"


class Masking:
    """Each secret is overwritten with as many bytes, so that a stated length stays true."""

    def __init__(self, secrets: Iterable[bytes]) -> None:
        self._secrets = sorted(set(filter(None, secrets)), key=len, reverse=True)
        self._starts = re.compile(b"[%s]" % re.escape(bytes({each[0] for each in self._secrets})))
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, _FILLER.ljust(len(secret), b"*")[: len(secret)])
        return data

    def feed(self, piece: bytes) -> bytes:
        """All but an end that could be the start of a secret."""
        data = self.whole(self._held + piece)
        starts = self._starts.finditer(data, max(0, len(data) - len(self._secrets[0]) + 1))
        unsure = (
            start.start()
            for start in starts
            if any(each.startswith(data[start.start() :]) for each in self._secrets)
        )
        end = next(unsure, len(data))
        self._held = data[end:]
        return data[:end]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held
