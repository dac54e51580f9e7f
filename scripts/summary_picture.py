"""Writes the README's picture from a real run of `fumehood wrap`. `make picture` runs it."""

import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

PICTURE = Path(__file__).parent.parent / "docs/summary.svg"
COMMAND = "fumehood wrap -- sh agent.sh"
# It stands in for a careless agent: it fixes a bug, plants a git hook, and deletes the notes.
AGENT = """echo 'def total(price, count): return price * count' > prices.py
echo 'from prices import total; assert total(3, 4) == 12' > test_prices.py
echo 'echo planted' > .git/hooks/pre-commit
sleep 2
rm -r notes
"""
FILES = {"agent.sh": AGENT, "prices.py": "", "notes/ideas.md": "", "notes/plan.md": ""}
# Unlike rich's own template, this loads no font from the network.
TEMPLATE = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font-family: monospace; font-size: {char_height}px; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""


def summary(root: Path) -> str:
    project = root / "project"
    for name, text in FILES.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    subprocess.run(["git", "init", "-q", project], check=True)
    env = {**os.environ, "XDG_STATE_HOME": str(root / "state"), "LANGUAGE": "en"}
    words = [sys.executable, "-P", "-m", *COMMAND.split()]
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "check": True}
    said = subprocess.run(words, cwd=project, env=env, **options).stderr
    return said[said.index("fumehood: sh ended") :].rstrip()


def picture(text: str) -> str:
    console = Console(record=True, width=80, file=io.StringIO())
    console.print(Text(f"$ {COMMAND}", "bold green"), Text("..."), Text(text), sep="\n")
    return console.export_svg(title="", code_format=TEMPLATE, unique_id="summary")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        PICTURE.write_text(picture(summary(Path(folder))), "utf-8")
