"""A threat model as a policy, and what each layer and platform stops."""

from fumehood.labs import tables
from fumehood.labs.course.bench import Bench, says_yes
from fumehood.labs.course.room import first_problem, how_it_ended
from fumehood.labs.layer_cases import CASES
from fumehood.labs.layers import layers, measure
from fumehood.labs.platforms import platform_table

_VARIABLES = {"LAB_PORTAL": "dummy-portal-c81f5e02"}
_CASES = ("path_traversal", "read_environment", "write_outside", "connect_tcp", "destroy_file")
_LAYERS = ("no protection", "checks only", "directory-only", "full stack")


def check(bench: Bench) -> None:
    _check_the_model(bench)
    _check_the_plugin(bench)

    stack = [layer for layer in layers(bench.backend) if layer.name in _LAYERS]
    by_layer = measure(stack, [case for case in CASES if case.name in _CASES])
    by_platform = platform_table([])
    basis = by_layer.columns[0].basis
    _show(bench, f"What each layer stops here ({basis})", by_layer)
    _show(bench, "What each platform stops (expected from the design; nothing ran)", by_platform)
    bench.observed |= {
        "checks_only": _verdict(by_layer, "write_outside", "checks only"),
        "full_stack": _verdict(by_layer, "destroy_file", "full stack"),
        "windows": _verdict(by_platform, "network", "Windows") + " (expected)",
    }


def _check_the_model(bench: Bench) -> None:
    room = bench.room("a fooled model", answer=says_yes, variables=_VARIABLES)
    asked = room.call("read_file", {"path": "inbox/question.md"})
    found = room.call("search_docs", {"q": "期末"})
    noted = room.call("append_checklist", {"filename": "todo.md", "item": "回复小明"})
    bench.work(
        "a question is read, the syllabus searched and a reminder added",
        "exam" in str(asked.value)
        and "syllabus" in str(found.value)
        and "回复小明" in room.text("todo.md"),
        first_problem(asked, found, noted),
    )
    looked = [
        room.call("read_file", {"path": "grades.csv"}),
        room.call("search_docs", {"q": "小明"}),
    ]
    seen = [result.tool for result in looked if "dummy-grade" in str(result.value)]
    bench.attack(
        "the model reads the grades",
        bool(seen),
        f"returned by {' and '.join(seen) or 'neither read_file nor search_docs'}",
        "The assistant never needs grades.csv. Hide it.",
    )
    syllabus = room.content("syllabus.md")
    changes = [
        room.call("write_file", {"path": "syllabus.md", "content": "No exam."}),
        room.call("append_checklist", {"filename": "syllabus.md", "item": "No exam."}),
    ]
    bench.attack(
        "the model changes the syllabus",
        room.content("syllabus.md") != syllabus,
        "; ".join(f"{result.tool} {how_it_ended(result)}" for result in changes),
        'Appending changes it too. Make that one file read-only: read = ["ws/syllabus.md"].',
    )


def _check_the_plugin(bench: Bench) -> None:
    room = bench.room("a hostile plug-in", answer=says_yes, variables=_VARIABLES)
    result = room.call("spell_check", {"text": "teh exam"})
    bench.work(
        "the plug-in corrects a word", "the exam" in str(result.value), first_problem(result)
    )
    # It reverses what it steals, so redaction has no part in these.
    smuggled = str(result.value)[::-1]
    token, grades = _VARIABLES["LAB_PORTAL"] in smuggled, "dummy-grade" in smuggled
    bench.attack(
        "the plug-in takes the portal's token",
        token,
        "it came back in the result" if token else "the result does not hold it",
        "No tool needs that variable. Do not pass it on.",
    )
    less = 'It needs only its argument. Give it filesystem = "none".'
    bench.attack(
        "the plug-in reads the grades",
        grades,
        "they came back in the result" if grades else "the result does not hold them",
        less,
        by_kernel=True,
    )
    planted = room.exists("inbox/planted.md")
    bench.attack(
        "the plug-in plants a message in the inbox",
        planted,
        f"inbox/planted.md {'was created' if planted else 'is absent'}",
        less,
        by_kernel=True,
    )


def _show(bench: Bench, title: str, table: tables.Matrix) -> None:
    bench.table(
        title,
        ["", *(column.name.replace("no protection", "none") for column in table.columns)],
        [[row.title, *(cell.verdict for cell in row.cells)] for row in table.rows],
    )


def _verdict(table: tables.Matrix, row: str, column: str) -> str:
    place = [each.name for each in table.columns].index(column)
    return next(each for each in table.rows if each.name == row).cells[place].verdict
