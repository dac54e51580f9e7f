"""Answers a child's look-ups without asking anyone. Pure.

Each name gets a loopback address of its own, so that a connection tells which name it is for.
"""

import struct
from collections.abc import Callable
from typing import NamedTuple

_HEADER = struct.Struct("!6H")
_A, _AAAA = 1, 28
# A response, with recursion available, and the question's own wish for recursion.
_RESPONSE, _RECURSION_DESIRED, _NOT_A_QUERY, _NO_SUCH_NAME = 0x8080, 0x100, 0xF800, 3
_LONGEST_LABEL, _LONGEST_NAME = 63, 255
_SECONDS_VALID = 5
_REMEMBERED = 4096


class Query(NamedTuple):
    # A dot inside a label is escaped, so that the name matches nothing.
    name: str
    kind: int
    length: int


def read_question(packet: bytes) -> Query | None:
    if len(packet) < _HEADER.size:
        return None
    _, flags, questions, *_ = _HEADER.unpack_from(packet)
    labels, at = [], _HEADER.size
    while at < min(len(packet), _HEADER.size + _LONGEST_NAME) and 0 < packet[at] <= _LONGEST_LABEL:
        label = packet[at + 1 : at + 1 + packet[at]]
        at += 1 + packet[at]
        labels.append(label.decode("ascii", "backslashreplace").replace(".", "\\."))
    if flags & _NOT_A_QUERY or questions != 1 or at + 5 > len(packet) or packet[at]:
        return None
    return Query(".".join(labels), int.from_bytes(packet[at + 1 : at + 3]), at + 5)


def answer(packet: bytes, address_of: Callable[[str], str | None]) -> bytes | None:
    """None for what is not one question. Only IPv4 addresses exist."""
    question = read_question(packet)
    if question is None:
        return None
    number, flags = _HEADER.unpack_from(packet)[:2]
    flags, record = _RESPONSE | flags & _RECURSION_DESIRED, b""
    wants_address = question.kind in (_A, _AAAA)
    address = address_of(question.name) if wants_address else None
    if wants_address and address is None:
        flags |= _NO_SUCH_NAME
    elif address and question.kind == _A:  # The record's name is a pointer to the question's.
        record = struct.pack("!HHHIH", 0xC000 | _HEADER.size, _A, 1, _SECONDS_VALID, 4)
        record += bytes(map(int, address.split(".")))
    header = _HEADER.pack(number, flags, 1, int(bool(record)), 0, 0)
    return header + packet[_HEADER.size : question.length] + record


class Addresses:
    """The latest names that were looked up. Only one thread may add to it."""

    def __init__(self) -> None:
        self._by_name: dict[str, str] = {}
        self._by_address: dict[str, str] = {}
        self._count = 0

    def of(self, name: str) -> str:
        address = self._by_name.pop(name, None)
        if address is None:
            while address is None or address in self._by_address:
                self._count = (self._count + 1) % 250**2
                address = f"127.77.{self._count // 250}.{self._count % 250 + 1}"
            self._by_address[address] = name
            if len(self._by_name) >= _REMEMBERED:
                del self._by_address[self._by_name.pop(next(iter(self._by_name)))]
        self._by_name[name] = address
        return address

    def name_at(self, address: str) -> str:
        """An address that no name was given stands for itself."""
        return self._by_address.get(address, "localhost" if address == "127.0.0.1" else address)
