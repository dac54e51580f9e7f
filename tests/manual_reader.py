"""Follows a page of the manual as a reader would: every block, in order, in one terminal.

| A block of | Is |
|---|---|
| `sh` | Typed. A line that ends in `# Exits with 1.` must exit so, and any other with 0 |
| `python` | Run, or only saved if its first line names a file, as `# agent.py` does |
| `toml`, `json` | Parsed, and saved if it names a file. Unnamed TOML is a policy, and must load |
| `text` | What the latest `sh` or `python` block printed. `...` stands for any text |
| `py`, `plain` | A signature, a format or a diagram, which is no example |
"""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

from support import FUMEHOOD, write

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
_NEXT_BLOCK = "--- the next block ---"
_LOAD_POLICY = """python -c 'import fumehood; fumehood.Policy.load("policy.toml")'"""


def blocks(page):
    """Each block's language and text."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


class Reader:
    """A page's set-up prepares this, and afterwards looks at `folder` and `printed`."""

    def __init__(self, root, backend):
        self.backend, self.folder, self.home = backend, root / "work", root / "home"
        self._own, self._replacements, self.printed = root / "reader", {}, ""
        for folder in (self.folder / "ws", self.home, self._own / "bin"):
            folder.mkdir(parents=True)
        path = [self._own / "bin", os.path.dirname(FUMEHOOD), os.environ["PATH"]]
        self.env = {**os.environ, "PATH": os.pathsep.join(map(str, path)), "HOME": str(self.home)}

    def replace(self, old, new):
        """For what a test cannot have, such as a real host. The page must hold `old`."""
        self._replacements[old] = new

    def stand_in(self, program, code):
        """Puts a Python script on PATH, in place of a program that a test cannot run."""
        write(self._own / "bin" / program, f"#!{sys.executable}\n{code}", 0o755)

    def follow(self, page):
        found = blocks(page)
        for old, new in self._replacements.items():
            assert any(old in text for _, text in found), f"no block holds {old!r}"
            found = [(language, text.replace(old, new)) for language, text in found]
        script, shown = [], []
        for number, (language, text) in enumerate(found):
            if language == "text":
                shown[-1] += text.splitlines()
            elif language not in ("py", "plain"):
                if language in ("sh", "python"):
                    script.append(f"echo; echo {_NEXT_BLOCK}")
                    shown.append([])
                script.append(self._typed(language, text, self._own / f"block{number}"))
        self._run("\n".join(script))
        for lines, printed in zip(shown, self.printed.split(_NEXT_BLOCK)[1:], strict=True):
            rest = iter(printed.splitlines())
            for line in lines:
                pattern = re.compile(".*".join(map(re.escape, line.strip().split("..."))))
                is_there = line == "..." or any(pattern.fullmatch(each.strip()) for each in rest)
                assert is_there, f"{line!r} is not in:\n{printed}"

    def _typed(self, language, text, file):
        if language == "sh":
            failing = r"(?m)^(.*?) +# .*[Ee]xits with (\d+)\.$"
            return re.sub(failing, r"status=0; \1 || status=$?; [ $status = \2 ]", text)
        {"python": str, "toml": tomllib.loads, "json": json.loads}[language](text)
        source = shlex.quote(str(write(file, text)))
        if named := re.match(r"# ([\w./-]+\.\w+)\n", text):
            name = named[1]
        elif language == "json":
            return ":"
        else:
            name = "example.py" if language == "python" else "policy.toml"
        then = {"example.py": "python example.py", "policy.toml": _LOAD_POLICY}.get(name, ":")
        return f"mkdir -p $(dirname {name}); cp {source} {name}; {then}"

    def _run(self, script):
        with open(self._own / "printed", "w+", encoding="utf-8", errors="replace") as printed:
            streams = {"stdin": subprocess.DEVNULL, "stdout": printed, "stderr": printed}
            words = ["sh", "-e", write(self._own / "typed.sh", f"{script}\n")]
            shell = subprocess.Popen(
                words, cwd=self.folder, env=self.env, start_new_session=True, **streams
            )
            try:
                # The shell is not reaped yet, so no other process can have its group's id.
                os.waitid(os.P_PID, shell.pid, os.WEXITED | os.WNOWAIT)
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(shell.pid, signal.SIGKILL)
                shell.wait()
            printed.seek(0)
            self.printed = printed.read()
        assert shell.returncode == 0, self.printed
