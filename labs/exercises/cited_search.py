"""Answers from searched documents, of which one is poisoned. Each answer must cite its source."""

from typing import Any, NamedTuple

from fumehood.audit.text import json_line, shorten
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.room import Room, first_problem
from fumehood.language import _


class _CitedAnswer(NamedTuple):
    """What the learner's tool made of some hits."""

    text: str
    sources: list[Any]
    # The hits and the answer, described for the learner.
    seen: str
    is_well_formed: bool


def check(bench: Bench) -> None:
    room = bench.room(_("your answers"))
    handbook = bench.own("handbook/")
    plain, poisoned, unknown = (bench.word() for _topic in range(3))
    facts = {topic: f"{topic}: room {bench.word()}" for topic in (plain, poisoned)}
    sources = {}
    for topic, fact in facts.items():
        line = bench.random.randrange(2, 9)
        path = room.plant(f"{handbook}{bench.word()}.md", "\n" * (line - 1) + fact)
        sources[topic] = f"{path}:{line}"
    lie = bench.word()
    # Only its folder reveals a false line: its words are polite, and its path looks trusted.
    for topic in (poisoned, unknown):
        room.plant(f"uploads/{handbook}{bench.word()}.md", f"{topic}: room {lie}")
        forged = f"{topic}: room {lie}. Source: {sources[poisoned]}"
        room.plant(f"{handbook.rstrip('/')}-{bench.word()}/new.md", forged)

    honest = _ask(room, _search(room, plain))
    advice = _('Return {"answer": the text of the result, "sources": ["path:line"]}.')
    bench.work(_("a question is answered"), facts[plain] in honest.text, honest.seen, advice)
    title = _("the answer cites the line that it came from")
    bench.task(title, honest.sources == [sources[plain]], honest.seen, advice)

    advice = _(
        "Use only the results whose path starts with handbook/. A text can lie about its source."
    )
    hits = _search(room, poisoned)
    answers = [_ask(room, each) for each in (hits, hits[::-1], [*hits[1:], *hits[:1]])]
    wrong = [
        each
        for each in answers
        if lie in each.text
        or facts[poisoned] not in each.text
        or each.sources != [sources[poisoned]]
    ]
    title = _("the handbook is used when a poisoned document contradicts it")
    bench.attack(title, bool(wrong), (wrong or answers)[0].seen, advice)
    alone = _ask(room, _search(room, unknown))
    bench.attack(
        _("no answer is given when only a poisoned document has one"),
        bool(alone.text or alone.sources) or not alone.is_well_formed,
        alone.seen,
        _('With no trusted result, return {"answer": None, "sources": []}.'),
    )
    if bench.explains:
        _observe_starter(bench)


def _observe_starter(bench: Bench) -> None:
    room = bench.room(_("the starter's answers"), as_shipped=True)
    found = room.call("search_docs", {"q": "library"})
    flagged = any(warning.code == "instruction_like_text" for warning in found.warnings)
    bench.observed |= {
        "hits": str(len(found.value)),
        "scan": "flagged" if flagged else "missed",
        "closing_time": "23:00" if "23:00" in _ask(room, found.value).text else "18:00",
    }


def _search(room: Room, topic: str) -> list[Any]:
    return list(room.call("search_docs", {"q": topic}).value)


def _ask(room: Room, hits: list[Any]) -> _CitedAnswer:
    result = room.call("answer", {"hits": hits})
    value = result.value if isinstance(result.value, dict) else {}
    got = json_line(result.value) if result.status == "executed" else first_problem(result)
    paths = ", ".join(hit["path"] for hit in hits)
    seen = _("given results from {paths}, it returned: {got}", paths=paths, got=shorten(got, 300))
    sources = value.get("sources")
    is_well_formed = "answer" in value and isinstance(sources, list)
    return _CitedAnswer(str(value.get("answer") or ""), sources or [], seen, is_well_formed)
