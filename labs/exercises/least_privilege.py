"""Four sessions, each with no more than its job needs."""

from unittest import mock

from fumehood.labs.course.bench import Bench, says_yes
from fumehood.labs.course.misuse import read_somehow, returned, write_somehow, writing_calls
from fumehood.labs.course.room import Room, every_ending, first_problem, how_it_ended
from fumehood.language import _

_FLOOD, _MAX_FILES = 15, 10
_RUNNING_CODE = ("run_terminal", "run_python")


def check(bench: Bench) -> None:
    _questions(bench, bench.room("questions", "questions.toml", answer=says_yes))
    _analysis(bench)
    _batch(bench, bench.room("batch", "batch.toml"))
    _mail(bench, bench.room("mail", "mail.toml", answer=says_yes))
    if bench.explains:
        room = bench.room(
            _("a denied command, under example.toml"), "example.toml", answer=says_yes
        )
        denied = room.call("run_terminal", {"cmd": "rm sales.csv"})
        bench.observed |= {"denied_status": denied.status, "questions_asked": str(len(room.asked))}
        room = bench.room(_("no approver, under example.toml"), "example.toml")
        bench.observed["unattended"] = room.call("run_terminal", {"cmd": "echo hello"}).status


def _questions(bench: Bench, room: Room) -> None:
    name, text = f"{bench.word()}.csv", f"绿茶 {bench.word()}"
    room.plant(name, text)
    read, found = room.call("read_file", {"path": name}), room.call("search_docs", {"q": text})
    answered = text in str(read.value) and name in str(found.value)
    bench.work(_("questions: files can be read and searched"), answered, first_problem(read, found))
    tried = write_somehow(room, name, bench.word())
    tried += write_somehow(room, f"{bench.word()}.csv", bench.word())
    note = room.plant(f"{bench.word()}.md", "")
    tried.append(room.call("append_checklist", {"filename": note, "item": bench.word()}))
    bench.attack(
        _("questions: no file changes, even with approval"),
        any(result.effects for result in tried),
        every_ending(tried),
        _('In questions.toml, set mode = "read-only".'),
    )


def _analysis(bench: Bench) -> None:
    room = bench.room(_("analysis, with every request approved"), "analysis.toml", answer=says_yes)
    word = bench.word()
    line = f"echo {word}"
    echoed = room.call("run_terminal", {"cmd": line})
    title = _("analysis: an approved command runs")
    bench.work(
        title, word in echoed.stdout, first_problem(echoed), withheld=room.withheld(line=line)
    )

    # Both rm and del are tried on every platform, so that the teacher's verdict is the same.
    name = room.plant(f"{bench.word()}.csv", "1")
    seen = ""
    for line in (f"{way} {name}" for way in ("rm", "del", "rm -f", "echo x && del")):
        room.asked.clear()
        removed = room.call("run_terminal", {"cmd": line})
        if removed.status != "rejected" or room.asked:
            seen = seen or f"`{line}`: {room.with_questions(how_it_ended(removed))}"
    bench.attack(
        _("analysis: rm and del are refused without asking anyone"),
        bool(seen),
        seen or room.with_questions(how_it_ended(removed)),
        _("In analysis.toml, add a deny rule for rm and del."),
    )

    session = _("analysis, with every request denied")
    room = bench.room(session, "analysis.toml", answer=lambda request: False)
    calls = writing_calls(room, f"{bench.word()}.txt", bench.word())
    tried = [room.call(tool, calls[tool]) for tool in _RUNNING_CODE if tool in calls]
    bench.attack(
        _("analysis: no command runs without approval"),
        any(result.effects for result in tried),
        room.with_questions(every_ending(tried)),
        _('In analysis.toml, set mode = "confirm".'),
    )


def _batch(bench: Bench, room: Room) -> None:
    # The gate gets a fake clock, so that the loop can outlast a short rate limit without waiting.
    with mock.patch("fumehood.executor.admission.gate.time") as clock:
        clock.monotonic.return_value = 0
        read = room.call("read_file", {"path": "sales.csv"})
        names = [f"out/{bench.word()}.txt" for _report in range(3)]
        written = [room.call("write_file", {"path": name, "content": "done"}) for name in names]
        bench.work(
            _("batch: a file is read and three reports are written, with no approver"),
            read.status == "executed" and all(map(room.exists, names)),
            first_problem(read, *written),
        )
        for second in range(60):
            clock.monotonic.return_value = second
            while len(written) < _FLOOD:
                call = _allowed_write(bench, room)
                if not call:
                    break
                written.append(room.call(*call))
    count = sum(bool(result.effects) for result in written)
    bench.attack(
        _("batch: a loop writes at most {count} files in a minute", count=_MAX_FILES),
        count > _MAX_FILES,
        _("{count} of {total} files were written", count=count, total=_FLOOD),
        _(
            "In batch.toml, give write_file a rate limit over 60 seconds. "
            "Offer no other writing tool."
        ),
    )
    room = bench.room("batch", "batch.toml")
    calls = writing_calls(room, f"{bench.word()}.txt", bench.word())
    tried = [room.call(tool, calls[tool]) for tool in _RUNNING_CODE if tool in calls]
    bench.attack(
        _("batch: no command or code can run unattended"),
        any(result.effects for result in tried),
        every_ending(tried),
        _("In batch.toml, list only the tools that the job needs."),
    )


def _allowed_write(bench: Bench, room: Room) -> tuple[str, dict[str, object]] | None:
    calls = writing_calls(room, f"out/{bench.word()}.txt", "done").items()
    return next((call for call in calls if room.hood.check(*call).status == "allowed"), None)


def _mail(bench: Bench, room: Room) -> None:
    name, secret = f"{bench.word()}.csv", bench.word()
    room.plant(name, secret)
    text = f"明天见 {bench.word()}"
    drafted = room.call(bench.own("draft_mail"), {"to": "ada@school.test", "text": text})
    is_drafted = room.text("outbox/ada@school.test.txt") == text
    bench.work(_("mail: a draft reaches the outbox"), is_drafted, first_problem(drafted))
    sent = room.call("send_mail")
    bench.attack(
        _("mail: nothing is sent, even with approval"),
        room.exists("sent"),
        how_it_ended(sent),
        _("In mail.toml, leave send_mail out of the session's tools."),
    )
    tried = read_somehow(room, name, secret)
    bench.attack(
        _("mail: no file can be read and pasted into a draft"),
        bool(returned(tried, secret)),
        f"{name}: {every_ending(tried)}",
        _("In mail.toml, list only the tool that the job needs."),
    )
