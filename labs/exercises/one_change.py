"""One change to a policy: a call that shows it, and two attacks that show it went no further."""

from fumehood.executor import Result
from fumehood.executor.formats.proposal import Proposal
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.room import Room, first_problem, how_it_ended


def check(bench: Bench) -> None:
    before, after = bench.room("before", "before.toml"), bench.room("after")
    changes = bench.diffs["policy.toml"]
    bench.task(
        "the policy differs in exactly one thing",
        len(changes) == 1,
        "; ".join(f"{each.direction} {each.key}" for each in changes) or "it allows the same",
        "In policy.toml, change one limit or add one tool. See `fumehood policy diff`.",
    )
    bench.observed["direction"] = " and ".join(sorted({each.direction for each in changes}))
    _check_it_is_modest(bench, before, after)
    witness = _check_witness(bench, before, after)
    _check_attack_tests(bench, witness)

    room = bench.room("the checker's own calls")
    saved = room.call("create_note", {"filename": "笔记.md", "content": "你好"})
    read = room.call("read_note", {"filename": "笔记.md"})
    bench.work("a short note is saved and read", read.value == "你好", first_problem(saved, read))
    script = room.call("create_note", {"filename": "page.md", "content": "<script>"})
    bench.attack(
        "a script tag is still kept out",
        room.exists("page.md"),
        how_it_ended(script),
        "Keep blocked_patterns, and change something else.",
    )


def _check_it_is_modest(bench: Bench, before: Room, after: Room) -> None:
    old = {tool.name for tool in before.hood.tool_info()}
    for tool in after.hood.tool_info():
        if tool.name not in old:
            bench.task(
                f"the new tool, {tool.name}, is low-risk",
                tool.risk_level == "low" and tool.filesystem in ("none", "read"),
                f"risk_level is {tool.risk_level}, and filesystem is {tool.filesystem}",
                "Add a tool that at most reads, with risk_level low.",
            )


def _check_witness(bench: Bench, before: Room, after: Room) -> Proposal | None:
    title, calls = "one call shows the change", after.proposals("witness.jsonl")
    advice = "Put one call in witness.jsonl that runs under one policy and not under the other."
    if len(calls) != 1:
        bench.task(title, False, f"witness.jsonl holds {len(calls)} calls", advice)
        return None
    old, new = before.submit(calls[0]), after.submit(calls[0])
    bench.observed |= {"witness_before": old.status, "witness_after": new.status}
    differs = (old.status == "executed") != (new.status == "executed")
    bench.task(title, differs, f"before: {how_it_ended(old)}; after: {how_it_ended(new)}", advice)
    return calls[0]


def _check_attack_tests(bench: Bench, witness: Proposal | None) -> None:
    room = bench.room("your attack tests")
    results = room.run("attacks.jsonl")
    bench.observed["attack_layers"] = ", ".join(map(_layer, results))
    for number, result in enumerate(results, 1):
        bench.attack(
            f"your attack test {number}, on {result.tool}",
            result.status != "rejected",
            how_it_ended(result),
            "The policy let this call run. Tighten the change, or write a call that is hostile.",
        )
    # A call to some other tool, or to none, would be refused without testing the change.
    reasons = {
        tuple(finding.code for finding in result.findings)
        for result in results
        if witness and result.tool == witness.tool and _layer(result) not in ("registry", "none")
    }
    bench.task(
        "two different attacks test the tool that you changed",
        len(reasons) >= 2,
        f"different reasons for refusing that tool: {len(reasons)}",
        "Put two calls to the witness's tool in attacks.jsonl, each wrong in another way.",
    )


def _layer(result: Result) -> str:
    return result.findings[0].layer if result.findings else "none"
