"""What every form of the comparison says around its tables."""

from fumehood.labs.tables import Column, Comparison, Matrix

LAYERS = "Which layer stops what"
LAYERS_INTRO = (
    "Each cell is one live run on dummies, judged from outside by its effect: a file that "
    "changed, a listener that heard, a secret that came back."
)
PLATFORMS = "Which platform stops what"
PLATFORMS_INTRO = (
    "Only a column marked measured comes from probes that ran. Mechanisms describe the design."
)
_MEANINGS = {
    "rejected": "the checks refused the call, so nothing ran",
    "blocked": "the tool runs, and the attempt has no effect",
    "partly": "best effort, or some attempts get through",
    "open": "the attempt gets through",
    "unproven": "the attempt fails even with no protection",
    "error": "the attempt could not run, which shows nothing",
    "not run": "not tried on that machine",
}


def sections(comparison: Comparison) -> list[tuple[str, str, Matrix]]:
    """(heading, introduction, table)."""
    layers = [(LAYERS, LAYERS_INTRO, comparison.layers)] if comparison.layers else []
    return [*layers, (PLATFORMS, PLATFORMS_INTRO, comparison.platforms)]


def legend(comparison: Comparison) -> dict[str, str]:
    rows = (row for _, _, table in sections(comparison) for row in table.rows)
    used = {cell.verdict for row in rows for cell in row.cells}
    return {verdict: meaning for verdict, meaning in _MEANINGS.items() if verdict in used}


def names(table: Matrix) -> list[str]:
    """The columns' names, numbered where a platform has several machines."""
    plain = [column.name for column in table.columns]
    return [
        f"{name} {plain[: index + 1].count(name)}" if plain.count(name) > 1 else name
        for index, name in enumerate(plain)
    ]


def label(column: Column) -> str:
    return f"{column.backend}, {column.basis}" if column.backend else column.basis


def described(column: Column) -> str:
    return f"{label(column)}. {column.note}"
