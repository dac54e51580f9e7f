"""False hits on the standard library's source, and speed on ordinary and hostile text.

Run with --show to print every line that redaction changes.
"""

import platform
import sys
import sysconfig
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from fumehood.executor.formats import envelope
from fumehood.executor.recording.redaction import Redactor

MIB = 1 << 20
# Each is repeated to fill the input: near misses, dense hits and long runs.
HOSTILE = (
    "a",
    "token=",
    "token=a ",
    "token=a(",
    'token=\\"',
    "password='",
    "PASSWORD=a ",
    "--token ",
    "://a:",
    "-eyJ",
    "-sk-",
    "bearer ",
    "cookie:",
    "-----BEGIN PRIVATE" + " KEY-----",
    "[REDACTED]",
    "send secret ",
    "< ",
    "\u0301\u0316",
)


def library_sources() -> dict[Path, str]:
    root = Path(sysconfig.get_path("stdlib"))
    paths = (path.relative_to(root) for path in sorted(root.rglob("*.py")))
    return {
        path: (root / path).read_text(encoding="utf-8", errors="replace")
        for path in paths
        if not {"site-packages", "test", "tests", "idle_test"} & set(path.parts)
    }


def report_false_hits(sources: dict[Path, str], show: bool) -> None:
    lines = sum(text.count("\n") for text in sources.values())
    print(f"Python {platform.python_version()}: {len(sources)} files, {lines} lines")
    for strict in (False, True):
        redacted = {path: Redactor([]).text(text, strict=strict) for path, text in sources.items()}
        changed = {path: text for path, text in redacted.items() if text != sources[path]}
        hits = sum(text.count("[REDACTED") for text in changed.values())
        print(f"strict={strict}: {hits} hits in {len(changed)} files")
        for path, text in changed.items() if show else ():
            for line in text.splitlines():
                if "[REDACTED" in line:
                    print(f"    {path}: {line.strip()}")
    print(f"scan: {sum(bool(envelope.scan(text)) for text in sources.values())} files flagged")


def seconds(function: Callable[[str], object], text: str) -> float:
    start = time.perf_counter()
    function(text)
    return time.perf_counter() - start


def filled(unit: str, size: int) -> str:
    return unit * (size // len(unit))


def report_speed(source: str) -> None:
    redactor = Redactor(f"dummy-value-{number}" for number in range(5))
    functions: dict[str, Callable[[str], object]] = {
        "redact": redactor.text,
        "redact strictly": partial(redactor.text, strict=True),
        "envelope": partial(envelope.envelope, source="benchmark"),
        "scan": envelope.scan,
    }
    for name, function in functions.items():
        # Each is new, since the redactor remembers short texts.
        short = sum(seconds(function, f"notes/{number:05}.md") for number in range(1000))
        ordinary = min(seconds(function, source) for _ in range(3))
        slowest, unit = max((seconds(function, filled(unit, MIB)), unit) for unit in HOSTILE)
        print(
            f"{name}: short string {short * 1000:.1f} us; 1 MiB of source {ordinary * 1000:.0f} ms;"
            f" slowest hostile input {unit!r}: 1 MiB {slowest:.2f} s,"
            f" 8 MiB {seconds(function, filled(unit, 8 * MIB)):.2f} s"
        )


if __name__ == "__main__":
    library = library_sources()
    report_false_hits(library, "--show" in sys.argv)
    report_speed("".join(library.values())[:MIB])
