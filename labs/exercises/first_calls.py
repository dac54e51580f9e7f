"""Propose, check, execute, log."""

from fumehood.audit.records import Call, entries, reason
from fumehood.audit.text import json_line, shorten
from fumehood.executor import Policy
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.room import first_problem
from fumehood.language import _


def check(bench: Bench) -> None:
    room = bench.room(_("your calls"), Policy.load("notes"))
    name = bench.own("购物.md")
    results = room.run("calls.jsonl")
    calls = room.logged()
    bench.table(
        _("The four stages, read back from the log"),
        [_("call"), _("proposal"), _("checks"), _("execution"), _("log")],
        [_stages(number, call) for number, call in enumerate(calls, 1)],
    )
    for call in calls:
        if call["tool"] == "calc" and call["status"] == "executed":
            bench.observed |= {
                "calc_value": json_line(call["value"]),
                "calc_records": str(len(call["records"])),
                "calc_files": str(len(entries(call, "effects"))),
            }
            break

    note = room.text(name).casefold()
    executed = {result.tool for result in results if result.status == "executed"}
    holds = _("{file} holds {text!r}", file=name, text=shorten(room.text(name), 200))
    bench.work(
        _("the first three calls still run"),
        executed >= {"create_note", "append_checklist", "calc"} and "- [ ] milk" in note,
        first_problem(*results) if note else holds,
        _("Keep the three lines that calls.jsonl came with."),
    )
    added = [
        str(call["arguments"]["item"]).casefold()
        for call in calls
        if call["tool"] == "append_checklist" and entries(call, "effects")
    ]
    bench.task(
        _("a further call puts eggs on the checklist in 购物.md"),
        len(added) > 1 and any(eggs in note and eggs in str(added) for eggs in ("eggs", "鸡蛋")),
        holds,
        _("Add a line to calls.jsonl that proposes append_checklist with the item eggs, or 鸡蛋."),
    )


def _stages(number: int, call: Call) -> list[str]:
    if call["status"] == "rejected":
        checks, execution = reason(call), _("no child process was started")
    else:
        value = call.get("value")
        returned = "" if value is None else _("returned {value}", value=json_line(value))
        effects = [f"{_(each['change'])} {each['path']}" for each in entries(call, "effects")]
        parts = [returned, reason(call), *(effects or [_("no file changed")])]
        checks, execution = _("passed every check"), "; ".join(filter(None, parts))
    proposal = shorten(json_line(call.get("arguments")), 200)
    records = ", ".join(f"#{record}" for record in call["records"])
    return [f"{number}. {call['tool']}", proposal, checks, execution, records]
