"""Sizes as people write them."""

import re

_SIZE = re.compile(r"\s*(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])(i?b?)|b)?\s*", re.IGNORECASE | re.ASCII)
_LARGEST = 1 << 60


def parse_size(size: object) -> int:
    """Bytes from 1000, "256MiB" or "2 GB". A bare K, M, G or T is binary, as in ulimit."""
    found = _SIZE.fullmatch(str(size))
    if found is None or ("." in found[1] and not found[2]):
        raise ValueError(f"{size!r} is not a size: write bytes, or a unit as in 256MiB")
    number, prefix, suffix = found.groups()
    base = 1000 if (suffix or "").lower() == "b" else 1024
    count = int(float(number) * base ** (" kmgt".index((prefix or " ").lower())))
    if not 0 < count <= _LARGEST:
        raise ValueError(f"{size!r} is out of range for a size: it must be from 1 byte to 1 EiB")
    return count


def format_size(count: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= scale:
            return f"{count / scale:.4g} {unit}"
    return f"{count} bytes"
