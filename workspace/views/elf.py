"""Finds the folders where a 64-bit, little-endian ELF file looks for its libraries."""

import contextlib
import os
import struct
from collections.abc import Iterator

_MAGIC = b"\x7fELF\x02\x01"
# Of the header: where the sections' table is, and its length. Of a section: type, place, link.
_HEADER, _SECTION = struct.Struct("<40xQ12xH2x"), struct.Struct("<4xI16xQQI20x")
_DYNAMIC, _RPATH, _RUNPATH = 6, 15, 29
_LONGEST = 1 << 16


def run_paths(descriptor: int) -> list[tuple[int, bytes]]:
    """Each RPATH and RUNPATH, after its offset. Any other file, or a damaged one, has none."""
    header = os.pread(descriptor, _HEADER.size, 0)
    if header.startswith(_MAGIC):
        with contextlib.suppress(struct.error, LookupError, OverflowError, OSError):
            return [*_run_paths(descriptor, *_HEADER.unpack(header))]
    return []


def _run_paths(descriptor: int, table: int, count: int) -> Iterator[tuple[int, bytes]]:
    sections = [*_SECTION.iter_unpack(os.pread(descriptor, count * _SECTION.size, table))]
    _, start, size, link = {each[0]: each for each in sections}[_DYNAMIC]
    entries = dict(struct.iter_unpack("<QQ", os.pread(descriptor, min(size, _LONGEST), start)))
    for offset in {sections[link][1] + entries[tag] for tag in entries.keys() & {_RPATH, _RUNPATH}}:
        text, end, _ = os.pread(descriptor, _LONGEST, offset).partition(b"\0")
        if end:
            yield offset, text
