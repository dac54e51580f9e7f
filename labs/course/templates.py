"""What is copied out to be changed: the notebook, and a teacher's first exercise."""

import json
import re
from pathlib import Path

from fumehood.executor.errors import ConfigurationError
from fumehood.labs.course.catalogue import MATERIAL, SETTINGS, built_in
from fumehood.labs.course.exercise import Exercise
from fumehood.labs.course.folder import require_new, write_files
from fumehood.language import _, current


def copy_notebook(path: Path) -> None:
    """Each cell of prose keeps its translation in its metadata."""
    notebook = json.loads((MATERIAL / "walkthrough.ipynb").read_bytes())
    for cell in notebook["cells"]:
        cell["source"] = cell["metadata"].pop("translations", {}).get(current(), cell["source"])
    try:
        with open(path, "x", encoding="utf-8") as file:
            json.dump(notebook, file, ensure_ascii=False, indent=1)
    except FileExistsError:
        raise ConfigurationError(_("{file} exists; name a new file", file=path)) from None


def new_exercise(folder: Path) -> None:
    require_new(folder)
    name = "-".join(re.findall(r"\w+", folder.resolve().name))[:50] or "exercise"
    files = Exercise(MATERIAL, name, 0, 0, ()).files("template")
    name = f"my-{name}" if built_in(name) else name
    files[SETTINGS] = files[SETTINGS].replace(b'"template"', f'"{name}"'.encode())
    write_files(folder, files)
