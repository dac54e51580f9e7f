"""Propose, check, execute, log."""

from fumehood.audit.records import Call, entries, reason
from fumehood.audit.text import json_line, shorten
from fumehood.executor import Policy
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.room import first_problem

_NOTE = "购物.md"


def check(bench: Bench) -> None:
    room = bench.room("your calls", Policy.load("notes"))
    results = room.run("calls.jsonl")
    calls = room.logged()
    bench.table(
        "The four stages, read back from the log",
        ["call", "proposed", "checked", "executed", "logged"],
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

    note = room.text(_NOTE).casefold()
    executed = {result.tool for result in results if result.status == "executed"}
    bench.work(
        "the three first calls still run",
        executed >= {"create_note", "append_checklist", "calc"} and "- [ ] milk" in note,
        first_problem(*results),
        "Keep the three lines that calls.jsonl came with.",
    )
    appended = [each for each in results if each.tool == "append_checklist" and each.effects]
    bench.task(
        f"a further call puts eggs on the checklist in {_NOTE}",
        len(appended) > 1 and ("eggs" in note or "鸡蛋" in note),
        f"{_NOTE} holds {shorten(room.text(_NOTE), 200)!r}",
        "Add a line to calls.jsonl that proposes append_checklist with the item eggs, or 鸡蛋.",
    )


def _stages(number: int, call: Call) -> list[str]:
    effects = [f"{each['change']} {each['path']}" for each in entries(call, "effects")]
    rejected = call["status"] == "rejected"
    returned = f"returned {json_line(call['value'])}" if call.get("value") is not None else ""
    return [
        f"{number}. {call['tool']}",
        shorten(json_line(call.get("arguments")), 200),
        reason(call) if rejected else "no layer objected",
        "no child was started"
        if rejected
        else "; ".join(filter(None, [returned, reason(call), *(effects or ["no file changed"])])),
        ("record " if rejected else "records ") + " and ".join(map(str, call["records"])),
    ]
