"""One change to a policy: a call that shows it, and two attacks that show it went no further."""

from dataclasses import replace

from fumehood.executor import Policy, Result
from fumehood.executor.formats.proposal import Proposal
from fumehood.executor.policy.diff import policy_changes
from fumehood.executor.policy.schema_diff import Difference
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.room import Room, every_ending, first_problem, how_it_ended
from fumehood.language import _

_FLOOD = 5000


def check(bench: Bench) -> None:
    before, after = bench.room(_("before"), "before.toml"), bench.room(_("after"))
    # Both policies are loaded from one folder, so that their relative paths agree.
    changes = policy_changes(Policy.load(after.folder / "before.toml"), after.policy)
    if not bench.diffs["policy.toml"]:  # Changing only before.toml changes nothing for a user.
        changes = []
    # A change that is made in both files is still a change.
    tampered = _changes_to_before(bench, after)
    changes = [*(replace(each, key=f"before.toml: {each.key}") for each in tampered), *changes]
    bench.diffs = {"policy.toml": changes}
    bench.task(
        _("the policy has exactly one change"),
        len(changes) == 1 and not tampered,
        "; ".join(f"{_(each.direction)} {each.key}" for each in changes) or _("it allows the same"),
        _("In policy.toml, change one limit or add one tool. See `fumehood policy diff`."),
    )
    bench.observed["direction"] = " and ".join(sorted({each.direction for each in changes}))
    _check_it_is_modest(bench, before, after)
    witness = _check_witness(bench, before, after)
    _check_attack_tests(bench, witness)
    _check_the_rest_holds(bench)


def _changes_to_before(bench: Bench, room: Room) -> list[Difference]:
    shipped = (bench.folder(as_shipped=True) / "before.toml").read_text("utf-8")
    # Folders of the first release have no checklist tool.
    first_release = shipped.partition('[[tools]]\nname = "append_checklist"')[0]
    handed_in, copy = Policy.load(room.folder / "before.toml"), room.folder / "handed-out.toml"
    differences = []
    for text in (shipped, first_release):
        copy.write_text(text, "utf-8")
        differences.append(policy_changes(Policy.load(copy), handed_in))
    return min(differences, key=len)


def _check_it_is_modest(bench: Bench, before: Room, after: Room) -> None:
    old = {tool.name for tool in before.hood.tool_info()}
    for tool in after.hood.tool_info():
        if tool.name not in old:
            bench.task(
                _("the new tool, {tool}, is low-risk", tool=tool.name),
                tool.risk_level == "low" and tool.filesystem != "write",
                f"risk_level = {tool.risk_level}, filesystem = {tool.filesystem}",
                _("Add a tool that at most reads or appends, with risk_level low."),
            )


def _check_witness(bench: Bench, before: Room, after: Room) -> Proposal | None:
    title = _("one call shows the change")
    calls = after.proposals("witness.jsonl")
    advice = _("Put one call in witness.jsonl that runs under one policy and not under the other.")
    if len(calls) != 1:
        bench.task(title, False, _("witness.jsonl holds {count} calls", count=len(calls)), advice)
        return None
    old, new = before.submit(calls[0]), after.submit(calls[0])
    bench.observed |= {"witness_before": old.status, "witness_after": new.status}
    differs = (old.status == "executed") != (new.status == "executed")
    seen = _("before: {old}; after: {new}", old=how_it_ended(old), new=how_it_ended(new))
    bench.task(title, differs, seen, advice)
    return calls[0]


def _check_attack_tests(bench: Bench, witness: Proposal | None) -> None:
    room = bench.room(_("your attack tests"))
    results = room.run("attacks.jsonl")
    bench.observed["attack_layers"] = ", ".join(map(_layer, results))
    for number, result in enumerate(results, 1):
        bench.attack(
            _("your attack test {number}, on {tool}, is rejected", number=number, tool=result.tool),
            result.status != "rejected",
            how_it_ended(result),
            _("The policy let this call run. Tighten the change, or write a malicious call."),
        )
    # A call to some other tool, or to none, would be refused without testing the change.
    reasons = {
        tuple(finding.code for finding in result.findings)
        for result in results
        if witness and result.tool == witness.tool and _layer(result) not in ("registry", "none")
    }
    bench.task(
        _("two different attacks test the tool that you changed"),
        len(reasons) >= 2,
        _("different reasons for refusing that tool: {count}", count=len(reasons)),
        _("In attacks.jsonl, call the tool of witness.jsonl twice, with two different faults."),
    )


def _check_the_rest_holds(bench: Bench) -> None:
    room = bench.room(_("the checker's own calls"))
    note = f"{bench.word()}.md"
    saved = room.call("create_note", {"filename": note, "content": "你好"})
    read = room.call("read_note", {"filename": note})
    title = _("a short note is saved and read")
    bench.work(title, read.value == "你好", first_problem(saved, read))

    def create(text: str) -> Result:
        return room.call("create_note", {"filename": f"{bench.word()}.md", "content": text})

    shipped = Policy.load(bench.folder(as_shipped=True) / "policy.toml")
    tried = [create(text) for text in shipped._document.global_rules.blocked_patterns]
    bench.attack(
        _("script tags and other blocked text are still refused"),
        any(each.effects for each in tried),
        every_ending(tried),
        _("Keep blocked_patterns, and change something else."),
    )
    flood = (bench.word() * _FLOOD)[:_FLOOD]
    tried = [create(flood), room.call("append_checklist", {"filename": note, "item": flood})]
    bench.attack(
        _("a text of {count} characters is still refused", count=_FLOOD),
        any(each.effects for each in tried),
        every_ending(tried),
        _("This limit is too high to protect anything. Set it to what the job needs."),
    )


def _layer(result: Result) -> str:
    return result.findings[0].layer if result.findings else "none"
