"""Turns what a model said into proposals. Pure, and it never repairs anything."""

import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

from fumehood.executor.formats.lines import Piece, pieces, starts_as_json
from fumehood.executor.formats.messages import calls_in, calls_in_fence
from fumehood.executor.formats.proposal import Proposal, make_proposal, unreadable
from fumehood.executor.formats.strict_json import JsonError, refuse_large_document
from fumehood.executor.formats.text import LLAMA_CALL, calls_in_text

MAX_PROPOSALS = 1_000_000


def parse_proposals(message: object) -> list[Proposal]:
    """The calls in a model's output, in any known format. Nothing is checked or run."""
    if isinstance(message, Proposal):
        if message.problem:
            return [message]
        # The proposal is made again, because the host may have changed its arguments.
        parts = (message.arguments, message.provider_call_id, message.tool, message.arguments)
        private = {name: each for name, each in vars(message).items() if name.startswith("_")}
        return [replace(make_proposal(message.format, *parts), **private)]
    found = _in_text(message) if isinstance(message, str | bytes) else calls_in(message)
    proposals = list(itertools.islice(found, MAX_PROPOSALS + 1))
    if len(proposals) > MAX_PROPOSALS:
        return [unreadable("too_large", f"more than {MAX_PROPOSALS:,} proposals at once", "")]
    return proposals


def calls_in_piece(piece: Piece) -> Iterator[tuple[int, Proposal]]:
    """Each proposal, with the line where its document, tag or fence begins."""
    try:
        refuse_large_document(piece.text)
        # Llama puts a semicolon between its calls, so they are read as text and not as JSON.
        if piece.error and not (re.match(LLAMA_CALL, piece.text) and "};" in piece.text):
            raise piece.error
    except JsonError as error:
        yield piece.line, unreadable(error.code, str(error), piece.text.rstrip("\n"))
        return
    if piece.values is None:
        yield from calls_in_text(piece.text, calls_in_fence, piece.line)
    else:
        yield from ((piece.line, call) for value in piece.values for call in calls_in(value))


def _in_text(message: str | bytes) -> Iterator[Proposal]:
    try:
        refuse_large_document(message)
        text = message.decode() if isinstance(message, bytes) else message
    except JsonError as error:
        yield unreadable(error.code, str(error), "")
        return
    except UnicodeDecodeError as error:
        yield unreadable("invalid_encoding", f"not UTF-8 at byte {error.start}", "")
        return
    text = text.removeprefix("\ufeff")
    lines = io.StringIO(text, newline=None)
    for piece in pieces(lines, may_read_ahead=True) if starts_as_json(text) else [Piece(1, text)]:
        yield from (proposal for _, proposal in calls_in_piece(piece))
