"""The exercises, and the files that each one ships."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from fumehood.executor.errors import ConfigurationError, suggestion

MATERIAL = Path(__file__).resolve().parent.parent / "material"
PREDICTIONS = "predictions.toml"


@dataclass(frozen=True)
class Exercise:
    """One entry of the course."""

    number: int
    name: str
    minutes: int
    # The learner's files. A check takes every other file from the starter as it is shipped.
    editable: tuple[str, ...]

    @property
    def material(self) -> Path:
        return MATERIAL / f"{self.number:02}-{self.name}"

    @property
    def handout(self) -> str:
        return (self.material / "handout.md").read_text("utf-8")

    @property
    def title(self) -> str:
        return self.handout.partition("\n")[0].partition(". ")[2]

    def files(self, part: str) -> dict[str, bytes]:
        """The starter's or the solution's files, by relative path."""
        root = self.material / part
        return {
            path.relative_to(root).as_posix(): path.read_bytes()
            for path in sorted(root.rglob("*"))
            if path.is_file() and "__pycache__" not in path.relative_to(root).parts
        }

    def questions(self) -> dict[str, str]:
        """What is to be predicted: each key, with the comment above it."""
        text = (self.material / "starter" / PREDICTIONS).read_text("utf-8")
        asked = {key: lines for lines, key in re.findall(r"((?:^#.*\n)+)(\w+) =", text, re.M)}
        return {key: " ".join(asked[key].replace("#", "").split()) for key in tomllib.loads(text)}


EXERCISES = (
    Exercise(1, "first-calls", 10, ("calls.jsonl",)),
    Exercise(2, "five-attacks", 20, ("policy.toml", "tools.py")),
    Exercise(3, "claims", 15, ("repairs.jsonl",)),
    Exercise(4, "one-change", 20, ("policy.toml", "witness.jsonl", "attacks.jsonl")),
    Exercise(5, "injection", 20, ("tools.py",)),
    Exercise(
        6, "least-privilege", 20, ("questions.toml", "analysis.toml", "batch.toml", "mail.toml")
    ),
    Exercise(7, "allowed-python", 15, ("policy.toml",)),
    Exercise(8, "indirect-injection", 20, ("policy.toml",)),
    Exercise(9, "secrets", 20, ("policy.toml", "registered.txt", "disguise.py")),
    Exercise(10, "wrong-target", 15, ("grant.toml",)),
    Exercise(11, "tampering", 15, ("ws/tamper.py",)),
    Exercise(12, "threat-model", 20, ("policy.toml",)),
)


def find(given: str) -> Exercise:
    """By name or by number."""
    for each in EXERCISES:
        if given in (each.name, str(each.number), f"{each.number:02}", each.material.name):
            return each
    hint = suggestion(given, (each.name for each in EXERCISES))
    raise ConfigurationError(f"no exercise {given!r}; {hint}")
