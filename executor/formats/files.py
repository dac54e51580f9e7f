"""Reads proposals from a file or pipe, one document at a time, so that memory stays flat."""

import io
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO, TextIO

from fumehood.executor.errors import ConfigurationError
from fumehood.executor.formats.lines import Piece, pieces
from fumehood.executor.formats.messages import is_model_output
from fumehood.executor.formats.proposal import Proposal, unreadable
from fumehood.executor.formats.reading import calls_in_piece
from fumehood.executor.formats.strict_json import LARGEST_DOCUMENT


def read_proposals(file: BinaryIO, name: str) -> Iterator[Proposal]:
    """Reads JSON, JSON Lines or a model's text. A bad line does not affect the others."""
    # Bytes that are not UTF-8 become surrogates, so that the line can be refused by itself.
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")
    first: Piece | None = None
    accounted_for = False
    for piece in pieces(bounded_lines(text, name), may_read_ahead=file.seekable()):
        first = first or piece
        for line, proposal in _checked_calls(piece):
            accounted_for = True
            yield _located(proposal, f"{name}, line {line}")
        accounted_for = accounted_for or any(map(_needs_no_call, piece.values or []))
    if first and not accounted_for:
        message = f"{name}: holds no tool call and no message from a model"
        yield unreadable("no_proposal", message, first.text)


def bounded_lines(text: TextIO, name: str) -> Iterator[str]:
    """A line past the size limit is cut just beyond it, and its remainder is skipped."""
    for number in itertools.count(1):
        line = rest = text.readline(LARGEST_DOCUMENT + 2)
        if not line:
            return
        if number == 1 and "\0" in line[:4]:
            raise ConfigurationError(f"{name}: this looks like UTF-16; save it as UTF-8")
        yield line
        while rest and not rest.endswith("\n"):
            rest = text.readline(1 << 16)


def _checked_calls(piece: Piece) -> Iterator[tuple[int, Proposal]]:
    try:
        piece.text.encode()
    except UnicodeEncodeError as error:
        line = piece.line + piece.text.count("\n", 0, error.start)
        yield line, unreadable("invalid_encoding", "not UTF-8; save it as UTF-8", piece.text)
    else:
        yield from calls_in_piece(piece)


def _needs_no_call(value: object) -> bool:
    if isinstance(value, list):
        return not value or any(map(is_model_output, value))
    return is_model_output(value)


def _located(proposal: Proposal, place: str) -> Proposal:
    if proposal.problem is None:
        return proposal
    message = f"{place}: {proposal.problem.message}"
    return replace(proposal, problem=proposal.problem._replace(message=message))
