"""Moves what a docstring says about each argument into the schema, where providers look for it."""

from typing import Any


def with_argument_notes(
    description: str, docstring: str | None, schema: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """For the Google, NumPy and reST styles. A note in a type hint wins over the docstring's."""
    if not docstring or "\n" not in docstring:
        return description, schema
    import inspect

    import docstring_parser

    parsed, properties = docstring_parser.parse(docstring), dict(schema.get("properties", {}))
    moved = [each for each in parsed.params if each.arg_name in properties and each.description]
    for each in moved:
        note = " ".join(str(each.description).split())
        properties[each.arg_name] = {"description": note, **properties[each.arg_name]}
    if moved and description == inspect.cleandoc(docstring):
        parsed.meta = [each for each in parsed.meta if each not in moved]
        description = docstring_parser.compose(parsed).strip()
    return description, {**schema, "properties": properties} if moved else schema
