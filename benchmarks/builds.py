"""What `agent` adds to a build, against the same command outside.

usage: python benchmarks/builds.py [--rounds N] [--backend NAME] [--folder PATH --line COMMAND]

Without a folder, it makes a C project with tests, and an npm project with a local cache. A given
folder is copied first. `--clean` runs before each round and is not timed.
"""

import argparse
import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from speed import QUIET, timed

from fumehood import Supervisor

MAKEFILE = """\
OBJECTS = $(patsubst %.c,build/%.o,$(wildcard part*.c))
test: $(patsubst %.c,build/%.passed,$(wildcard test*.c))
build/%.o: %.c
\t@mkdir -p build && cc -O2 -g -c $< -o $@
build/all.a: $(OBJECTS)
\t@ar rcs $@ $^
build/%.passed: %.c build/all.a
\t@cc -O2 $^ -o build/$* && build/$* && touch $@
"""
FUNCTION = """int f{0}_{1}(int n) {{
  char text[64]; int sum = 0;
  for (int i = 0; i < n; i++) sum += snprintf(text, sizeof text, "%d", i * {1}) + atoi(text);
  return sum;
}}
"""
NPM = "npm ci --offline --cache .npm --no-audit --no-fund --logs-max 0"


def c_project(folder: Path) -> Path:
    folder.mkdir()
    (folder / "Makefile").write_text(MAKEFILE)
    for part in range(20):
        functions = "".join(FUNCTION.format(part, number) for number in range(8))
        (folder / f"part{part}.c").write_text(
            f"#include <stdio.h>\n#include <stdlib.h>\n{functions}"
        )
        test = f"int f{part}_1(int);\nint main(void) {{ return f{part}_1(3) != 6; }}\n"
        (folder / f"test{part}.c").write_text(test)
    return folder


def npm_project(folder: Path) -> Path:
    """100 packages of 25 files, which is about as much as a test runner brings."""
    (folder / "packed").mkdir(parents=True)
    names = [f"part{number}" for number in range(100)]
    for name in names:
        files = {f"lib/{n}.js": f"exports.{name}_{n} = {n};\n" * 100 for n in range(24)}
        files["package.json"] = json.dumps({"name": name, "version": "1.0.0"})
        with tarfile.open(folder / f"packed/{name}.tgz", "w:gz") as archive:
            for path, text in files.items():
                member = tarfile.TarInfo(f"package/{path}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
    dependencies = {name: f"file:packed/{name}.tgz" for name in names}
    (folder / "package.json").write_text(json.dumps({"dependencies": dependencies}))
    subprocess.run(NPM.replace(" ci ", " install "), shell=True, cwd=folder, **QUIET)
    shutil.rmtree(folder / "node_modules")
    return folder


def measure(title: str, source: Path, line: str, clean: str, options: argparse.Namespace) -> None:
    """The last column is the CPU time of this process, which is the supervisor."""
    with tempfile.TemporaryDirectory(prefix="fumehood-") as scratch:
        outside, inside = (shutil.copytree(source, Path(scratch, n), symlinks=True) for n in "ab")
        log = Path(scratch, "log.db")
        with Supervisor(inside, "agent", audit=log, backend=options.backend) as hood:

            def confined(text: str) -> object:
                return hood.call("run_terminal", {"cmd": text, "timeout": 600})

            def unconfined(text: str) -> object:
                return subprocess.run(["bash", "-c", text], cwd=outside, **QUIET)

            def once(run: Callable[[str], object]) -> tuple[float, float]:
                timed(lambda: run(clean))
                os.sync()
                before = time.process_time()
                return timed(lambda: run(line)), time.process_time() - before

            rounds = [(*once(confined), once(unconfined)[0]) for _ in range(options.rounds + 1)]
    ours, supervisor, theirs = map(median, zip(*rounds[1:], strict=True))
    print(f"{title:<36}{ours:>9.2f}{theirs:>9.2f}{ours / theirs:>7.2f}{supervisor:>12.2f}")


def main(root: Path, options: argparse.Namespace) -> None:
    print(f"{'':<36}{'seconds':>9}{'outside':>9}{'ratio':>7}{'supervisor':>12}")
    if options.folder:
        measure(options.folder.name, options.folder, options.line, options.clean, options)
        return
    measure("C build and tests", c_project(root / "c"), "make -s -j2", "rm -rf build", options)
    if shutil.which("npm"):
        folder = npm_project(root / "npm")
        measure("npm ci, 2,500 files", folder, NPM, "rm -rf node_modules", options)
    else:
        print(f"{'npm ci':<36} not installed")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--line", default="make", help="the command line to time in that folder")
    parser.add_argument("--clean", default="true")
    with tempfile.TemporaryDirectory(prefix="fumehood-") as scratch:
        os.environ["XDG_STATE_HOME"] = os.path.join(scratch, "state")  # For the agent's cache.
        main(Path(scratch), parser.parse_args())
