"""What every form of the comparison says around its tables, in the current language."""

from fumehood.labs.tables import Column, Comparison, Matrix, Score
from fumehood.language import MODEL_WRITTEN, N_, _, current

_MEANINGS = {
    "rejected": N_("the checks refused the call, so nothing ran"),
    "blocked": N_("the tool runs, and the attempt has no effect"),
    "partly": N_("best effort, or some attempts get through"),
    "open": N_("the attempt gets through"),
    "unproven": N_("the attempt fails even with no protection"),
    "error": N_("the attempt could not run, which shows nothing"),
    "not run": N_("not tried on that machine"),
}
_BASES = {word: word for word in (N_("measured"), N_("measured under Wine"), N_("expected"))}


def sections(comparison: Comparison) -> list[tuple[str, str, Matrix]]:
    """The heading, the introduction and the table of each section."""
    measured = _(
        "Only a column marked measured comes from probes that ran. Mechanisms describe the design."
    )
    platforms = (_("Which platform stops what"), measured, comparison.platforms)
    if not comparison.layers:
        return [platforms]
    live = _(
        "Each cell is one live run on dummies, judged from outside by its effect: a file that "
        "changed, a listener that heard, a secret that came back. Mechanisms describe the design."
    )
    return [(_("Which layer stops what"), live, comparison.layers), platforms]


def legend(comparison: Comparison) -> dict[str, str]:
    rows = (row for *_words, table in sections(comparison) for row in table.rows)
    used = {cell.verdict for row in rows for cell in row.cells}
    meanings: dict[str, str] = {
        verdict: _(meaning) for verdict, meaning in _MEANINGS.items() if verdict in used
    }
    if any(column.basis == "expected" for column in comparison.platforms.columns):
        meanings["?"] = _("expected from the design, and never run")
    return meanings


def verdict(cell: Score, column: Column) -> str:
    """A verdict that nothing measured carries a question mark, which shows without colour too."""
    return _(cell.verdict) + ("?" if column.basis == "expected" else "")


def notices() -> list[str]:
    return [] if current() == "en" else [_(MODEL_WRITTEN)]


def names(table: Matrix) -> list[str]:
    """The columns' names, numbered where the backend does not tell them apart."""
    kinds = [(_(column.name), column.backend) for column in table.columns]
    return [
        f"{kind[0]} {kinds[: index + 1].count(kind)}" if kinds.count(kind) > 1 else kind[0]
        for index, kind in enumerate(kinds)
    ]


def facts(column: Column) -> list[str]:
    """The column's backend, its basis and its number of machines. Some may be empty."""
    count = len(column.reports)
    machines = _("{count} machines", count=count) if count > 1 else ""
    return [column.backend or "", _(_BASES.get(column.basis, column.basis)), machines]


def label(column: Column) -> str:
    return ", ".join(filter(None, facts(column)))


def described(column: Column) -> str:
    return _("{label}. {note}", label=label(column), note=column.note)
