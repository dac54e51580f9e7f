"""An exercise's material, in one language and with one learner's names and numbers."""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from fumehood.labs.course.variation import Variation
from fumehood.language import _

PREDICTIONS = "predictions.toml"


def questions_in(handout: str) -> list[str]:
    """The numbered questions in the handout's last section."""
    return re.findall(r"^\d+\. .*(?:\n   .*)*", handout.rpartition("\n## ")[2], re.M)


@dataclass(frozen=True)
class Exercise:
    """A folder of material. A file in its `zh` folder stands for the English one of that path."""

    material: Path
    name: str
    # The number is zero for a teacher's own exercise.
    number: int
    minutes: int
    # The learner's files. A check takes every other file from the starter as it is shipped.
    editable: tuple[str, ...]
    varied: dict[str, str | list[str]] = field(default_factory=dict)
    # True if there is about one right way to do it, so that honest files look alike.
    one_way: bool = False
    language: str = "en"
    learner: str = ""
    # The parts that were added after a release, each with the editable files that it brought.
    parts: dict[str, list[str]] = field(default_factory=dict)
    # The parts that a learner's folder was started without. Their files are not in `editable`.
    missing_parts: tuple[str, ...] = ()
    # True if those parts are checked anyway, on the starter's files, as they are for marks.
    counts_missing_parts: bool = False

    @property
    def variation(self) -> Variation:
        return Variation.of(self.varied, self.name, self.learner)

    @property
    def handout(self) -> str:
        return self.text("handout.md")

    @property
    def title(self) -> str:
        return re.sub(r"^#+ *(\d+\. )?", "", self.handout.partition("\n")[0])

    @property
    def heading(self) -> str:
        if not self.number:
            return self.title
        return _("Exercise {number}: {title}", number=self.number, title=self.title)

    def text(self, name: str) -> str:
        """The text of one file of the material, or "" if there is no such file."""
        found = [layer / name for layer in self._layers if (layer / name).is_file()]
        return self.variation.apply(found[-1].read_text("utf-8-sig")) if found else ""

    def files(self, part: str) -> dict[str, bytes]:
        """The starter's or the solution's files, by relative path."""
        variation = self.variation
        files = {}
        for layer in self._layers:
            for path in sorted((layer / part).rglob("*")):
                relative = path.relative_to(layer / part)
                if path.is_file() and "__pycache__" not in relative.parts:
                    name = variation.apply(relative.as_posix())
                    files[name] = variation.apply_to_file(path.read_bytes())
        return files

    def predictions(self) -> dict[str, str]:
        """What is to be predicted: each key, with the comment above it."""
        text = self.text(f"starter/{PREDICTIONS}")
        asked = {key: lines for lines, key in re.findall(r"((?:^#.*\n)+)(\w+) *=", text, re.M)}
        return {
            key: " ".join(asked.get(key, key).replace("#", "").split())
            for key in tomllib.loads(text)
        }

    def questions(self) -> list[str]:
        return questions_in(self.handout)

    @property
    def _layers(self) -> list[Path]:
        if self.language == "en":
            return [self.material]
        return [self.material, self.material / self.language]
