"""Plain data that is made once and never changed, at less cost than a frozen dataclass."""

from dataclasses import dataclass, field, fields
from typing import dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Value:
    """Each subclass is a dataclass that mypy holds frozen. Public classes are really frozen.

    A frozen dataclass compiles six methods on import, and these compile one.
    """

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        dataclass(cls, eq=False, repr=False, kw_only=kw_only)

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(frozenset(vars(self).items()))

    def __repr__(self) -> str:
        names = (each.name for each in fields(self) if each.repr)  # type: ignore[arg-type]
        shown = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{type(self).__name__}({shown})"
