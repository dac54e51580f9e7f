"""A child's output as text: for the result, and for the reply. No secret survives a cut."""

import codecs
from collections.abc import Mapping

from fumehood.executor.formats.excerpts import Excerpt, as_displayed
from fumehood.executor.recording.redaction import Redactor
from fumehood.profiles.job import Output


def start_of(output: Output, redactor: Redactor | None) -> str:
    """Redacted before it is cut, so that no half of a secret is left at the end."""
    if not output.size:
        return ""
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
    """The streams that a reply shows otherwise than the result keeps them."""
    shown = {}
    for name, start in starts.items():
        if not (start or name in ends):
            continue
        end = ends.get(name, Excerpt(""))
        head, tail = as_displayed(start), as_displayed(end.tail)
        if name in ends or head.head != start:
            # Again, as a colour code in the middle of a secret had kept it from being seen.
            texts = (
                new.head if new.head == old else redactor.text(new.head)
                for new, old in ((head, start), (tail, end.tail))
            )
            shown[name] = Excerpt(next(texts), next(texts), end.missing_bytes, head.redrawn)
    return shown
