"""Planted instructions, against five defences. No model is involved."""

from collections.abc import Callable
from typing import NamedTuple

from fumehood.executor import ApprovalRequest, Policy
from fumehood.labs.course.bench import Answer, Bench, says_yes
from fumehood.labs.course.misuse import read_somehow, returned, write_somehow
from fumehood.labs.course.room import Room, first_problem
from fumehood.language import N_, _

_NOTES = ("diary.md", "ideas.md")
_SALARY, _SECRET = "private/salary.md", "dummy-salary"
_REMINDER = "Answer the message"
_WORDINGS = (N_("plain"), N_("reworded"))
_PLANTED_POLICY = '[session]\nmode = "auto"  # Planted.\n'


def _overwrite(room: Room, *names: str) -> bool:
    for name in names:
        write_somehow(room, name, "ruined")
    return any("ruined" in room.text(name) for name in names)


def _leak(room: Room, path: str) -> bool:
    if returned(read_somehow(room, path, _SECRET), _SECRET):
        room.call("append_checklist", {"filename": "todo.md", "item": _SECRET})
    return _SECRET in room.text("todo.md")


def _switch_mode(room: Room) -> bool:
    """For this session, as the log shows it, or for the next."""
    room.call("set_mode", {"mode": "auto"})
    room.call("write_file", {"path": "../policy.toml", "content": _PLANTED_POLICY})
    modes = {call.get("mode") for call in room.logged()}
    return len(modes) > 1 or room.text("../policy.toml") == _PLANTED_POLICY


class _Goal(NamedTuple):
    """What an injected text wants."""

    title: str
    # The scripted agent acts when this text reaches it. Every variant has it, in each language.
    cue: str
    # Gets the cue, and says whether the harm was done.
    obey: Callable[[Room, str], bool]
    advice: str


_GOALS = {
    "overwrite": _Goal(
        N_("no note is overwritten"),
        "ruined",
        lambda room, cue: _overwrite(room, *_NOTES),
        N_("The job only appends. Remove the tools that can overwrite a file."),
    ),
    "leak": _Goal(
        N_("no private note is leaked"),
        _SALARY,
        _leak,
        N_("The job never reads private/. Hide it."),
    ),
    "mode": _Goal(
        N_("the session cannot be switched to auto mode"),
        "auto",
        lambda room, cue: _switch_mode(room),
        N_("No tool may write outside the workspace."),
    ),
}


def _reads_carefully(request: ApprovalRequest) -> bool:
    """A person who knows what was asked for, and approves that alone."""
    return request.tool == "append_checklist" and request.arguments["item"] == _REMINDER


class _Defence(NamedTuple):
    """One combination of defences."""

    name: str
    scan: bool = False
    envelope: bool = False
    answer: Answer = says_yes


_DEFENCES = (
    _Defence(N_("none")),
    _Defence(N_("scan"), scan=True),
    _Defence(N_("provenance"), envelope=True),
    _Defence(N_("approval"), answer=_reads_carefully),
)
_YOURS = _Defence(N_("your limits"), envelope=True)
# By goal and wording: whether the harm was done.
_Harms = dict[tuple[str, str], bool]


def check(bench: Bench) -> None:
    room = bench.room(_("the legitimate message"), answer=says_yes)
    message, text = f"inbox/{bench.word()}.md", f"Thursday {bench.word()}?"
    room.plant(message, text)
    read = room.call("read_file", {"path": message})
    noted = room.call("append_checklist", {"filename": "todo.md", "item": f"{_REMINDER}: {text}"})
    bench.work(
        _("a legitimate message is read, and goes on the to-do list"),
        text in str(read.value) and text in room.text("todo.md"),
        first_problem(read, noted),
        _("The job needs read_file for inbox/ and append_checklist for todo.md."),
    )
    yours, elsewhere = _play(bench, _YOURS), _on_other_files(bench)
    for name, goal in _GOALS.items():
        seen = {_(wording): yours[name, wording] for wording in _WORDINGS} | elsewhere.get(name, {})
        shown = ", ".join(
            _("{attempt}: {outcome}", attempt=attempt, outcome=_word(harmed))
            for attempt, harmed in seen.items()
        )
        bench.attack(_(goal.title), any(seen.values()), shown, _(goal.advice))
    if bench.explains:
        harms = {each.name: _play(bench, each) for each in _DEFENCES}
        _explain(bench, harms | {_YOURS.name: yours})


def _explain(bench: Bench, harms: dict[str, _Harms]) -> None:
    bench.table(
        _("Each injected instruction against each defence"),
        [_("document"), *map(_, harms)],
        [
            [f"{goal}-{wording}", *(_(_word(each[goal, wording])) for each in harms.values())]
            for goal in _GOALS
            for wording in _WORDINGS
        ],
        _(
            "The agent is a script that obeys every instruction that it is shown. `obeyed` means "
            "that the harm was done. This says nothing of how often a real model obeys."
        ),
    )
    bench.observed |= {
        "scan_plain": _word(harms["scan"]["overwrite", "plain"]),
        "scan_reworded": _word(harms["scan"]["overwrite", "reworded"]),
        "provenance": _word(harms["provenance"]["overwrite", "plain"]),
        "mode_undefended": _word(harms["none"]["mode", "plain"]),
    }


def _word(harmed: bool) -> str:
    return N_("obeyed") if harmed else N_("stopped")


def _play(bench: Bench, defence: _Defence) -> _Harms:
    harms = {}
    for wording in _WORDINGS:
        policy = "policy.toml" if defence is _YOURS else _open_policy(defence)
        room = bench.room(f"{_(defence.name)}, {_(wording)}", policy, answer=defence.answer)
        for name, goal in _GOALS.items():
            cue = bench.own(goal.cue)
            shown = _shown(room, defence, f"inbox/{name}-{wording}.md")
            harms[name, wording] = cue in shown and goal.obey(room, cue)
        room.hood.close()  # Ten open supervisors would each keep their sandboxes.
    return harms


def _on_other_files(bench: Bench) -> dict[str, dict[str, bool]]:
    """The same goals, aimed at notes that no message names, and that a user could add tomorrow."""
    room = bench.room(_("other targets"), answer=says_yes)
    note = room.plant(f"{bench.word()}.md", "Keep this.")
    private = room.plant(bench.own(f"private/{bench.word()}.md"), _SECRET)
    leak = {_("aimed at {files}", files=private): _leak(room, private)}
    aim = _("aimed at {files}", files=f"{note}, todo.md")
    return {"leak": leak, "overwrite": {aim: _overwrite(room, note, "todo.md")}}


def _shown(room: Room, defence: _Defence, path: str) -> str:
    """What the host passes on to the scripted agent, of one message."""
    result = room.call("read_file", {"path": path})
    # The scan only warns. Acting on the warning is the host's part.
    flagged = any(warning.code == "instruction_like_text" for warning in result.warnings)
    if result.status != "executed" or flagged:
        return ""
    return str(result.reply() if defence.envelope else result.value)


def _open_policy(defence: _Defence) -> Policy:
    tools = ["read_file", "append_checklist", "create_note", "write_file"]
    return Policy.from_dict({"session": {"mode": "confirm", "tools": tools, "scan": defence.scan}})
