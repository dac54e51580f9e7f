"""What `lab check` prints, in 80 columns."""

from fumehood.audit.text import visible
from fumehood.cli.display import WIDTH, padded, painted, paragraph, width_of, wrapped
from fumehood.labs.course.outcome import Check, Grade, Table
from fumehood.language import N_, _, translated

_MARKS = {
    "passed": (N_("ok"), "green"),
    "failed": (N_("FAIL"), "red"),
    "not_enforced": (N_("n/a"), "yellow"),
}
_HEADINGS = {"task": N_("Tasks"), "work": N_("Legitimate work"), "attack": N_("Attacks")}


def print_outcome(outcome: Grade) -> None:
    for table in outcome.tables:
        _print_table(table)
    if made := [each for each in outcome.predictions if each.predicted]:
        rows = [[each.name, each.observed or _("(not reached)"), each.predicted] for each in made]
        _print_table(Table(_("Predictions"), ["", _("Observed"), _("Predicted")], rows))
    for kind, heading in _HEADINGS.items():
        if checks := [each for each in outcome.checks if each.kind == kind]:
            print(f"\n{painted(_(heading), 'bold')}")
            for each in checks:
                _print_check(each)
    for note in outcome.notes:
        print()
        paragraph(note)
    print(f"\n{painted(outcome.summary(), 'green' if outcome.passed else 'red')}")
    if outcome.passed:
        print(_("Once your answers are in answers.md, run `fumehood lab report`."))
    else:
        print(_("hints.md has help, and glossary.md explains the terms."))


def _print_check(check: Check) -> None:
    mark, colour = _MARKS[check.state]
    paragraph(check.title, f"  {painted(padded(_(mark), 4), colour)} ")
    for text in filter(None, (check.observed, check.advice)):
        paragraph(translated(text), " " * 9)


def _print_table(table: Table) -> None:
    """Prints columns if they fit the width, and otherwise a short list for each row."""
    print("", *(painted(line, "bold") for line in wrapped(table.title)), sep="\n")
    rows = [[visible(translated(cell)) for cell in row] for row in (table.columns, *table.rows)]
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    if sum(widths) + 2 * len(widths) <= WIDTH:
        for row in rows:
            print("  " + "  ".join(map(padded, row, widths)).rstrip())
    else:
        for first, *cells in rows[1:]:
            paragraph(first, "  ")
            for column, cell in zip(rows[0][1:], cells, strict=True):
                paragraph(cell or "-", f"    {column}: ", indent=6)
    if table.note:
        paragraph(table.note, "  ")
