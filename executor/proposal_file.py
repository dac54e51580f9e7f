"""Reads proposals from a file or pipe, one at a time, so that memory stays flat."""

import io
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO, TextIO

from fumehood.executor.errors import ConfigurationError
from fumehood.executor.proposals import Proposal, parse_proposals, unreadable
from fumehood.executor.strict_json import LARGEST_PROPOSAL


def read_proposals(file: BinaryIO, name: str) -> Iterator[Proposal]:
    """JSON Lines, or one JSON document over several lines. A bad line spoils only itself."""
    # Bytes that are not UTF-8 become surrogates, so that the line can be refused by itself.
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")
    lines = _numbered_lines(text)
    first = next(((number, line) for number, line in lines if line.strip()), None)
    if first is None:
        return
    if "\0" in first[1][:4]:
        raise ConfigurationError(f"{name}: this looks like UTF-16; save it as UTF-8")
    lines = itertools.chain([first], lines)
    if _is_unfinished(first[1]):
        ahead = list(_up_to_limit(lines))
        document = "\n" * (first[0] - 1) + "".join(line for _, line in ahead)
        proposals = _parse(document, name)
        # Unless the rest is JSON Lines after a broken first line.
        if not _is_broken(proposals) or not any(map(_stands_alone, (each for _, each in ahead))):
            if _is_broken(proposals) and proposals[0].problem:
                raise ConfigurationError(proposals[0].problem.message)
            yield from proposals
            ahead = []
        lines = itertools.chain(ahead, lines)
    for number, line in lines:
        if line.strip():
            yield from _parse(line.rstrip("\n"), f"{name}, line {number}")


def _numbered_lines(text: TextIO) -> Iterator[tuple[int, str]]:
    """A line past the size limit is cut just beyond it, and its remainder is skipped."""
    for number in itertools.count(1):
        line = piece = text.readline(LARGEST_PROPOSAL + 2)
        if not line:
            return
        yield number, line
        while piece and not piece.endswith("\n"):
            piece = text.readline(1 << 16)


def _up_to_limit(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    size = 0
    for number, line in lines:
        yield number, line
        if (size := size + len(line)) > LARGEST_PROPOSAL:
            return


def _is_unfinished(line: str) -> bool:
    """Whether this may be the start of a document that goes on below."""
    return line.rstrip().endswith(("{", "[", ",", ":")) or (
        line.lstrip().startswith("[") and not line.rstrip().endswith("]")
    )


def _stands_alone(line: str) -> bool:
    return line.startswith("{") and line.rstrip().endswith("}")


def _is_broken(proposals: list[Proposal]) -> bool:
    problem = proposals[0].problem if len(proposals) == 1 else None
    return problem is not None and problem.code in ("invalid_json", "too_large")


def _parse(text: str, place: str) -> list[Proposal]:
    try:
        text.encode()
    except UnicodeEncodeError:
        return [unreadable("invalid_encoding", f"{place}: not UTF-8; save it as UTF-8", text)]
    return [_located(proposal, place) for proposal in parse_proposals(text)]


def _located(proposal: Proposal, place: str) -> Proposal:
    if proposal.problem is None:
        return proposal
    message = f"{place}: {proposal.problem.message}"
    return replace(proposal, problem=replace(proposal.problem, message=message))
