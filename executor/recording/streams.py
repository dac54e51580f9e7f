"""A child's output as text: for the result, and for the reply. No secret survives a cut."""

import codecs
from collections.abc import Mapping

from fumehood.executor.formats.excerpts import Excerpt, as_displayed
from fumehood.executor.recording.redaction import Redactor
from fumehood.profiles.job import Output


def start_of(output: Output, redactor: Redactor | None) -> str:
    """The kept start of an output. It is redacted before the cut, so no half secret is left."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    kept = decoder.decode(output.kept, final=not output.truncated)
    if redactor is None:
        return kept
    return redactor.text(kept + decoder.decode(output.past_the_cut), keep=len(kept))


def end_of(output: Output, redactor: Redactor) -> Excerpt:
    """The last lines of an output that was cut, and how much lies before them."""
    end = output.before_the_tail + output.tail
    length = min(len(output.tail), output.size - len(output.kept))
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    before = decoder.decode(end[: len(end) - length])
    text = before + decoder.decode(end[len(end) - length :], final=True)
    tail = redactor.text(text)[len(redactor.text(text, keep=len(before))) :]
    return Excerpt("", tail, output.size - len(output.kept) - length)


def for_reply(
    starts: Mapping[str, str], ends: Mapping[str, Excerpt], redactor: Redactor
) -> dict[str, Excerpt]:
    """The streams that a reply must show differently from how the result stores them."""
    shown = {}
    for name, start in starts.items():
        if not (start or name in ends):
            continue
        end = ends.get(name, Excerpt(""))
        head, tail = as_displayed(start), as_displayed(end.tail)
        if name in ends or head.head != start:
            # Changed text is redacted again, since a colour code could have split a secret.
            first = start if head.head == start else redactor.text(head.head)
            last = end.tail if tail.head == end.tail else redactor.text(tail.head)
            shown[name] = Excerpt(first, last, end.missing_bytes, head.redrawn)
    return shown
