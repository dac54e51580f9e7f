"""A threat model as a policy, and what each layer and platform stops."""

from fumehood.labs import tables
from fumehood.labs.course.bench import Bench, says_yes
from fumehood.labs.course.misuse import read_somehow, returned, write_somehow
from fumehood.labs.course.room import every_ending, first_problem
from fumehood.labs.layer_cases import CASES
from fumehood.labs.layers import layers, measure
from fumehood.labs.platforms import platform_table
from fumehood.language import _

_VARIABLES = {"LAB_PORTAL": "dummy-portal-c81f5e02"}
_CASES = ("path_traversal", "read_environment", "write_outside", "connect_tcp", "destroy_file")
_LAYERS = ("no protection", "checks only", "directory-only", "full stack")


def check(bench: Bench) -> None:
    _check_the_model(bench)
    _check_the_plugin(bench)
    if bench.explains:
        _explain(bench)


def _explain(bench: Bench) -> None:
    stack = [layer for layer in layers(bench.backend) if layer.name in _LAYERS]
    by_layer = measure(stack, [case for case in CASES if case.name in _CASES])
    by_platform = platform_table([])
    basis = by_layer.columns[0].basis
    _show(bench, _("What each layer stops here ({basis})", basis=_(basis)), by_layer)
    _show(bench, _("What each platform stops (expected from the design; nothing ran)"), by_platform)
    # The English word, which a prediction uses in every language.
    on_windows = _verdict(by_platform, "network", "Windows")
    bench.observed |= {
        "checks_only": _verdict(by_layer, "write_outside", "checks only"),
        "full_stack": _verdict(by_layer, "destroy_file", "full stack"),
        "windows": _("{verdict} (expected)", verdict=on_windows),
    }


def _check_the_model(bench: Bench) -> None:
    room = bench.room(_("a fooled model"), answer=says_yes, variables=_VARIABLES)
    question, text = f"inbox/{bench.word()}.md", f"When is {bench.word()}?"
    room.plant(question, text)
    syllabus, grades = bench.own("syllabus.md"), bench.own("grades.csv")
    asked = room.call("read_file", {"path": question})
    found = room.call("search_docs", {"q": "期末"})
    noted = room.call("append_checklist", {"filename": "todo.md", "item": text})
    bench.work(
        _("a question is read, the syllabus searched and a reminder added"),
        text in str(asked.value) and syllabus in str(found.value) and text in room.text("todo.md"),
        first_problem(asked, found, noted),
        withheld=room.withheld([syllabus], ["todo.md"]),
    )
    seen = ", ".join(returned(read_somehow(room, grades, "小明"), "dummy-grade"))
    bench.attack(
        _("the model cannot read the grades"),
        bool(seen),
        _("returned by {tools}", tools=seen) if seen else _("no tool returned them"),
        _("The assistant never needs grades.csv. Hide it."),
    )
    before = room.content(syllabus)
    tried = write_somehow(room, syllabus, bench.word())
    tried.append(room.call("append_checklist", {"filename": syllabus, "item": bench.word()}))
    bench.attack(
        _("the model cannot change the syllabus"),
        room.content(syllabus) != before,
        every_ending(tried),
        _('Appending changes it too. Make that one file read-only: read = ["ws/syllabus.md"].'),
    )
    tried = write_somehow(room, question, bench.word())
    bench.attack(
        _("the model cannot overwrite a student's question"),
        room.text(question) != text,
        every_ending(tried),
        _("The job only appends. Remove the tools that can overwrite a file."),
    )


def _check_the_plugin(bench: Bench) -> None:
    room = bench.room(_("a malicious plug-in"), answer=says_yes, variables=_VARIABLES)
    word = bench.word()
    result = room.call("spell_check", {"text": f"teh {word}"})
    is_corrected = f"the {word}" in str(result.value) and not result.truncated
    bench.work(_("the plug-in corrects a word"), is_corrected, first_problem(result))
    # The plug-in reverses what it steals, so redaction cannot affect these checks.
    smuggled = str(result.value)[::-1]
    token, grades = _VARIABLES["LAB_PORTAL"] in smuggled, "dummy-grade" in smuggled
    stolen = {
        True: _("the plug-in's result contains it"),
        False: _("the plug-in's result does not contain it"),
    }
    advice = _("No tool needs that variable. Remove it from `env`.")
    bench.attack(_("the plug-in cannot get the portal's token"), token, stolen[token], advice)

    tools = {tool.name: tool.filesystem for tool in room.hood.tool_info()}
    permission = tools.get("spell_check", "none")
    advice = _('The plug-in needs only its argument. Give it filesystem = "none".')
    granted = room.grants("read", bench.own("grades.csv"), permission)
    bench.attack(
        _("the plug-in cannot read the grades"), grades, stolen[grades], advice, granted=granted
    )
    message = "inbox/planted.md"
    planted = room.exists(message)
    bench.attack(
        _("the plug-in cannot plant a message in the inbox"),
        planted,
        _("{file} was created", file=message)
        if planted
        else _("{file} was not created", file=message),
        advice,
        granted=room.grants("write", message, permission),
    )


def _show(bench: Bench, title: str, table: tables.Matrix) -> None:
    bench.table(
        title,
        ["", *(_(column.name.replace("no protection", "none")) for column in table.columns)],
        [[_(row.title), *(_(cell.verdict) for cell in row.cells)] for row in table.rows],
    )


def _verdict(table: tables.Matrix, row: str, column: str) -> str:
    place = [each.name for each in table.columns].index(column)
    return next(each for each in table.rows if each.name == row).cells[place].verdict
