import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood.executor import ConfigurationError, Decision
from support import SECRET, codes, listing, logged_calls, write

NOTE = {"filename": "a.md", "content": "text"}


def confirm(**session):
    tools = ["create_note", "append_checklist", "run_terminal", "calc"]
    return {"session": {"mode": "confirm", "tools": tools, **session}}


def recording(answer):
    def approver(request):
        approver.asked.append(request)
        return answer

    approver.asked = []
    return approver


async def async_yes(_):
    await asyncio.sleep(0)
    return True


@pytest.mark.parametrize(
    ("approver", "code"),
    [
        (lambda _: True, None),
        (lambda _: Decision(True), None),
        (async_yes, None),
        (None, "no_approver"),
        (lambda _: False, "approval_denied"),
        (lambda _: Decision("yes"), "approval_denied"),
        (lambda _: "no", "approver_error"),
        (lambda _: None, "approver_error"),
        (lambda _: 1 / 0, "approver_error"),
    ],
)
def test_only_a_plain_yes_runs(supervisor, workspace, approver, code):
    result = supervisor(confirm(), approver=approver).call("create_note", NOTE)
    assert (codes(result), listing(workspace)) == (([code], []) if code else ([], ["a.md"]))


def test_refusals_reason_reaches_the_model(supervisor):
    hood = supervisor(confirm(), approver=lambda _: Decision(False, reason="use b.md"))
    (result,) = hood.submit({"type": "tool_use", "id": "t", "name": "create_note", "input": NOTE})
    assert "use b.md" in result.reply()["content"]
    assert result.reply()["is_error"]


def test_silence_is_a_no_and_a_late_yes_runs_nothing(supervisor, workspace, log):
    release = threading.Event()
    hood = supervisor(confirm(approval_timeout=0.2), approver=lambda _: release.wait(20))
    assert codes(hood.call("create_note", NOTE)) == ["approval_timeout"]
    release.set()
    assert hood.call("calc", {"expression": "1"}).value == 1
    assert listing(workspace) == []
    assert logged_calls(log)[0]["approval"]["answer"] == "approval_timeout"


def test_other_calls_proceed_while_one_waits(supervisor):
    asked, release = threading.Event(), threading.Event()
    hood = supervisor(confirm(), approver=lambda _: asked.set() or release.wait(20))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(hood.call, "create_note", NOTE)
        asked.wait(20)
        assert (hood.call("calc", {"expression": "1"}).value, waiting.done()) == (1, False)
        release.set()
    assert waiting.result().status == "executed"


def test_async_approver_runs_on_the_callers_loop(supervisor):
    async def main():
        loop = asyncio.get_running_loop()

        async def approver(_):
            return asyncio.get_running_loop() is loop

        return await supervisor(confirm(), approver=approver).acall("create_note", NOTE)

    assert asyncio.run(main()).status == "executed"


def test_what_was_approved_is_what_runs(supervisor, workspace):
    arguments = dict(NOTE)

    def meddle(request):
        arguments["content"] = request.arguments["content"] = "changed"
        return True

    supervisor(confirm(), approver=meddle).call("create_note", arguments)
    assert (workspace / "a.md").read_text() == "text"


def test_nobody_is_asked_about_a_call_that_cannot_run(supervisor):
    approver = recording(True)
    hood = supervisor(confirm(deny_commands=["git push"]), approver=approver)
    assert codes(hood.call("run_terminal", {"cmd": "git -C . 'push'"})) == ["denied_command"]
    assert hood.check("create_note", NOTE).status == "needs_approval"
    assert approver.asked == []


def test_session_approval_covers_exactly_the_scope_shown(supervisor, workspace):
    for name in ("a.md", "b.md"):
        write(workspace / name)
    (workspace / "link.md").symlink_to("a.md")
    approver = recording(Decision(True, remember=True))
    hood = supervisor(confirm(), approver=approver)
    for name, item in (("a.md", "1"), ("a.md", "2"), ("link.md", "3")):
        hood.call("append_checklist", {"filename": name, "item": item})
    (workspace / "link.md").unlink()
    (workspace / "link.md").symlink_to("b.md")
    hood.call("append_checklist", {"filename": "link.md", "item": "4"})
    for line in ("true", "true", "true; true"):
        assert hood.call("run_terminal", {"cmd": line}).status == "executed"
    assert [request.scope for request in approver.asked] == [
        'append_checklist on "a.md"',
        'append_checklist on "b.md"',
        *["run_terminal with exactly this command line"] * 2,
    ]
    assert '"link.md" is "b.md"' in approver.asked[1].text


def test_calls_that_may_overwrite_are_asked_every_time(supervisor):
    approver = recording(Decision(True, remember=True))
    hood = supervisor(confirm(), approver=approver)
    for _ in range(3):
        hood.call("create_note", NOTE)
    assert [request.scope is None for request in approver.asked] == [True, True, True]


def test_request_shows_real_arguments_safely(supervisor):
    approver = recording(False)
    line = f"PASSWORD=$(rm${{IFS}}x) echo {SECRET}\r\x1b[2K\u202e" + "y" * 5000 + "end"
    supervisor(confirm(), approver=approver, secrets=[SECRET]).call("run_terminal", {"cmd": line})
    (request,) = approver.asked
    assert request.arguments == {"cmd": line}
    assert r"PASSWORD=$(rm${IFS}x) echo [REDACTED]\r\u001b[2K\u202eyyy" in request.text
    assert request.text.endswith('yend"')


def test_only_the_host_changes_the_mode_and_that_is_logged(supervisor, workspace, log):
    approver = recording(Decision(True, remember=True))
    hood = supervisor(confirm(), approver=approver)
    touch = {"cmd": "echo >> count"}
    assert hood.submit({"tool": "run_terminal", "arguments": touch, "mode": "auto"})[0].findings
    hood.call("run_terminal", touch)
    hood.set_mode("read-only")
    assert codes(hood.call("run_terminal", touch)) == ["read_only_mode"]
    hood.set_mode("confirm")
    hood.call("run_terminal", touch)
    assert (len(approver.asked), (workspace / "count").read_text()) == (2, "\n\n")
    changes = [call["arguments"] for call in logged_calls(log) if call["tool"] == "set_mode"]
    assert changes == [
        {"from": "confirm", "to": "read-only"},
        {"from": "read-only", "to": "confirm"},
    ]
    with pytest.raises(ConfigurationError, match="did you mean 'auto'"):
        hood.set_mode("atuo")


def test_mode_tightened_while_asking_wins(supervisor, workspace):
    hood = supervisor(confirm(), approver=lambda _: hood.set_mode("read-only") or True)
    assert (codes(hood.call("create_note", NOTE)), listing(workspace)) == (["mode_changed"], [])


def test_each_fate_logs_its_rule_file_and_approver(supervisor, tmp_path, log):
    text = "[session]\nmode = 'confirm'\ntools = ['calc', 'run_terminal']\ndeny = ['a', 'curl']"
    policy = write(tmp_path / "p.toml", text)
    hood = supervisor(policy, approver=recording(True))
    hood.call("calc", {"expression": "1"})
    hood.call("calc", {})
    hood.call("run_terminal", {"cmd": "echo curl"})
    hood.call("run_terminal", {"cmd": "true"})
    calls = logged_calls(log)
    assert [call["rule"] for call in calls] == [
        "session.mode",
        "tools.calc.parameters",
        "session.deny[1]",
        "session.mode",
    ]
    assert {call["policy"] for call in calls} == {str(policy)}
    assert calls[3]["approval"] == {"approver": "approver", "answer": "once"}


def test_cancelling_a_call_withdraws_its_question(supervisor, log):
    async def main():
        asked, withdrawn = asyncio.Event(), asyncio.Event()

        async def approver(_):
            asked.set()
            try:
                await asyncio.sleep(20)
            finally:
                withdrawn.set()

        hood = supervisor(confirm(), approver=approver)
        first = asyncio.create_task(hood.acall("create_note", NOTE, idempotency_key="k"))
        await asked.wait()
        retry = asyncio.create_task(hood.acall("create_note", NOTE, idempotency_key="k"))
        await asyncio.sleep(0)
        for task in (retry, first):
            task.cancel()
            await asyncio.wait([task])
        await asyncio.wait_for(withdrawn.wait(), 10)

    asyncio.run(main())
    assert [call["findings"][0]["code"] for call in logged_calls(log)] == ["interrupted"] * 2


@pytest.mark.parametrize(
    "padding",
    [
        *(" " * 5000, "\n" * 300, "\xa0\u2003" * 900, "\u2800" * 3000, " \t" * 2000),
        "".join(f"\n# step {number} of the build" for number in range(200)),
        "".join(f"\necho {number}" for number in range(200)),
    ],
    ids=range(7),
)
def test_padding_keeps_the_command_in_sight(supervisor, padding):
    asked = []
    hood = supervisor({"session": {"tools": ["run_terminal"]}}, approver=asked.append)
    line = f"ls #{padding}\nrm -r precious #{padding}"
    hood.call("run_terminal", {"cmd": line})
    rows = [row[at : at + 80] for row in asked[0].text.split("\n") for at in range(0, len(row), 80)]
    assert "rm -r precious" in "".join(rows[-15:])
    assert (asked[0].text.isascii(), asked[0].arguments) == (True, {"cmd": line})
