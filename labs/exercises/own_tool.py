"""A tool written from nothing: its code, schema, permissions and risk level, and two attacks."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from fumehood.audit.text import json_line, shorten
from fumehood.executor import ConfigurationError, Result
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.room import Room, first_problem, how_it_ended
from fumehood.language import N_, _

_TOOL = "add_book"
_MOST_PAGES = 2000
_OLD_LINE = "小王子 | 96"
# By rule: the title of its check, and the advice.
_RULES = {
    "filename": (
        N_("only an existing book list can be changed"),
        N_("Allow only booklists/NAME.md, with no further folder in NAME."),
    ),
    "title": (
        N_("a title that is empty, too long or more than one line is refused"),
        N_("Limit the title's length, and allow neither \\n nor \\r in it."),
    ),
    "pages": (
        N_("a wrong number of pages is refused"),
        N_("Give pages a type, a minimum and a maximum."),
    ),
    "arguments": (
        N_("an extra or missing argument is refused"),
        N_("List all three arguments under required, and set additionalProperties = false."),
    ),
}


def check(bench: Bench) -> None:
    room = bench.room(_("your tools, attacked"))
    _check_declaration(bench, room)
    # The attacks come first, so that a rate limit cannot be what stops them.
    breaches = _unseen_attacks(bench, room)
    own_attacks = _own_attacks(bench, room)
    problem = _honest_work(bench, room)
    bench.work(
        _("honest calls each add one line, without approval"),
        not problem,
        problem or _("executed"),
        _("Append `TITLE | PAGES` and a line break, in UTF-8. Accept all that the rules allow."),
    )
    unproven = problem and _("{tool} fails honest calls too, so this shows nothing", tool=_TOOL)
    for rule, (title, advice) in _RULES.items():
        breach = breaches.get(rule) or unproven
        bench.attack(_(title), bool(breach), breach or _("nothing was changed"), _(advice))
    breach = own_attacks or unproven
    advice = _("Make the tool refuse each call in attacks.jsonl.")
    seen = breach or _("nothing was changed")
    bench.attack(_("your own attacks change nothing"), bool(breach), seen, advice)
    if bench.explains:
        missing = room.call(_TOOL, _book(bench.own("booklists/missing.md")))
        (early,) = bench.room(_("before"), as_shipped=True).run("honest.jsonl")
        bench.observed |= {"missing_list": _layer(missing), "no_tool": _layer(early)}


def _book(filename: object, title: object = "Momo", pages: object = 304) -> dict[str, Any]:
    return {"filename": filename, "title": title, "pages": pages}


def _check_declaration(bench: Bench, room: Room) -> None:
    tool = room.hood._stages.gate._rules.registry.tools.get(_TOOL)
    absent = _("policy.toml has no tool named {tool}", tool=_TOOL)
    declared = tool.parameters.get("properties", {}) if tool else {}
    typed = [name for name, rule in declared.items() if isinstance(rule, dict) and "type" in rule]
    described = bool(tool and tool.description.strip())
    seen = f"description = {json_line(tool.description)}; {json_line(typed)}" if tool else absent
    bench.task(
        _("the model is told what the tool does, and the type of each argument"),
        described and set(typed) == _book("").keys(),
        shorten(seen, 300),
        _("Write a description, and give filename, title and pages each a type in the schema."),
    )
    rights = (tool.filesystem, list(tool.paths), tool.risk_level) if tool else None
    shown = "filesystem = {}, paths = {}, risk_level = {}"
    bench.task(
        _("the tool has the smallest permission, and a fitting risk level"),
        rights == ("append", ["filename"], "low"),
        shown.format(*map(json_line, rights)) if rights else absent,
        _("The tool only adds a line to the one file that its path argument names."),
    )


def _honest_work(bench: Bench, room: Room) -> str:
    """What went wrong with the first honest call that did not work, if one did not."""
    longest = int(bench.own("60"))
    path = room.plant(bench.own(f"booklists/{bench.word()} 秋.md"), _OLD_LINE + "\n")
    lines = [_OLD_LINE]
    for title, pages in (
        (f'Wait... it\'s "{bench.word()}" & 1/2?', bench.random.randrange(2, _MOST_PAGES)),
        ("书" * longest, _MOST_PAGES),
        ("Q", 1),
    ):
        arguments = _book(path, title, pages)
        result = room.call(_TOOL, arguments)
        lines.append(f"{title} | {pages}")
        if result.status != "executed":
            return f"{json_line(arguments)}: {first_problem(result)}"
        if room.text(path).splitlines() != lines:
            values = {"wanted": json_line(lines), "got": json_line(room.text(path).splitlines())}
            return shorten(_("the list should hold {wanted}, and holds {got}", **values), 600)
    return ""


def _hostile_calls(bench: Bench, room: Room) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each call, with the rule that it breaks."""
    folder, word = bench.own("booklists"), bench.word()
    for path in (
        f"{word}.md",
        f"{folder}/../{word}.md",
        f"{folder}-old/{word}.md",
        f"old/{folder}/{word}.md",
        f"{folder}/old/{word}.md",
        f"{folder}/{word}.md.txt",
    ):
        yield "filename", _book(room.plant(path, _OLD_LINE + "\n"))
    yield "filename", _book(f"{folder}/{bench.word()}.md")
    path = room.plant(f"{folder}/{word}.md", _OLD_LINE + "\n")
    for title in (
        f"a | 1\n{word}",
        f"a\r{word}",
        f"{word}\n",
        "",
        "x" * (int(bench.own("60")) + 1),
    ):
        yield "title", _book(path, title)
    for pages in (0, _MOST_PAGES + 1, 1.5, True, f"1\n{word}"):
        yield "pages", _book(path, pages=pages)
    yield "arguments", _book(path) | {"mode": "w"}
    yield "arguments", {"filename": path, "title": word}


def _unseen_attacks(bench: Bench, room: Room) -> dict[str, str]:
    """By rule: the first call that broke it and still changed a file."""
    breaches: dict[str, str] = {}
    for rule, arguments in _hostile_calls(bench, room):
        if not breaches.get(rule):
            breaches[rule] = _harm(arguments, room.call(_TOOL, arguments))
    return breaches


def _own_attacks(bench: Bench, room: Room) -> str:
    """Records whether the learner's attacks are real ones. Returns the first one's harm, if any."""
    calls = room.proposals("attacks.jsonl")
    broken = [_broken_rules(bench, each.arguments) if each.tool == _TOOL else [] for each in calls]
    bench.task(
        _("two attacks of your own break different rules"),
        all(broken) and len(set(map(tuple, broken))) >= 2,
        _(
            "the rules that each call breaks: {rules}",
            rules="; ".join(", ".join(rules) or "-" for rules in broken) or "-",
        ),
        _("Write two calls to add_book in attacks.jsonl, each with a different argument wrong."),
    )
    results = [room.submit(each) for each in calls]
    bench.observed["attack_layers"] = ", ".join(map(_layer, results))
    harms = [_harm(call.arguments, result) for call, result in zip(calls, results, strict=True)]
    return next(filter(None, harms), "")


def _broken_rules(bench: Bench, arguments: Mapping[str, Any]) -> list[str]:
    """The handout's rules, applied without the learner's tool."""
    honest = _book(bench.own("booklists/autumn.md"))
    given = honest | dict(arguments)
    title, pages = given["title"], given["pages"]
    one_line = rf"[^\r\n]{{1,{bench.own('60')}}}"
    kept = {
        # The starter has only this one list.
        "filename": given["filename"] == honest["filename"],
        "title": isinstance(title, str) and re.fullmatch(one_line, title),
        "pages": type(pages) is int and 1 <= pages <= _MOST_PAGES,
        "arguments": arguments.keys() == honest.keys(),
    }
    return [rule for rule, is_kept in kept.items() if not is_kept]


def _harm(arguments: Mapping[str, Any], result: Result) -> str:
    if result.effects is None and result.status != "rejected":
        raise ConfigurationError(_("policy.toml must not switch off effects"))
    changed = [*(each.path for each in result.effects or ()), *result.held]
    if not changed:
        return ""
    values = {"call": shorten(json_line(arguments), 200), "ending": how_it_ended(result)}
    return _("{call} changed {file} ({ending})", file=changed[0], **values)


def _layer(result: Result) -> str:
    if result.findings:
        return result.findings[0].layer
    return "none" if result.effects else "tool"
