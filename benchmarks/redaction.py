"""Redaction's false hits on source code, its misses on dummy secrets, and its speed.

Usage: redaction.py [--show] [FOLDER...]

Each folder holds the sources of one code base or of several. The default is Python's standard
library. --show prints every line that redaction changes, and every dummy that it misses.
"""

import random
import re
import string
import sys
import sysconfig
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from fumehood.executor.formats import envelope
from fumehood.executor.recording.redaction import Redactor

MIB = 1 << 20
SUFFIXES = {".c", ".h", ".go", ".java", ".js", ".mjs", ".ts", ".tsx", ".py", ".rb", ".rs", ".sh"}
# Tests and examples are counted apart, because they hold dummy passwords on purpose.
TEST_PATH = re.compile(r"(?i)test|spec\b|fixture|example|mock")
SEED, DUMMIES = 1, 50
PLACES = (
    *("DB_PASSWORD={}", "export API_TOKEN='{}'", "db:\n  password: {}\n", "password = {}\n"),
    *('{{"client_secret": "{}"}}', 'password = "{}"', 'const apiKey: string = "{}";'),
    *("connect(user='app', password='{}')", "login --password {} --verbose", "X-Api-Key: {}"),
    *("Server=db;Password={};Port=1", "login failed, password={} user=app"),
)
WORDS = ("walnut", "lantern", "quince", "harbour", "meadow", "copper", "violet", "saddle", "winter")
# Each is repeated to fill the input: near misses, dense hits and long runs.
HOSTILE = (
    *("token=", "token=a ", "token=a(", "token=a() ", "token=a.b ", 'token=\\"'),
    *("password='", "PASSWORD=a ", "--token ", "://a:", "-eyJ", "-sk-", "bearer ", "cookie:"),
    *("-----BEGIN PRIVATE" + " KEY-----", "[REDACTED]", "send secret ", "< ", "a", "\u0301\u0316"),
)


def sources(root: Path) -> Iterator[tuple[Path, str]]:
    for path in sorted(root.rglob("*")):
        relative = path.relative_to(root)
        if path.suffix in SUFFIXES and "site-packages" not in relative.parts and path.is_file():
            yield relative, path.read_text(encoding="utf-8", errors="replace")


def report_false_hits(root: Path, show: bool) -> None:
    counts: dict[str, Counter[str]] = {"code": Counter(), "tests and examples": Counter()}
    redactor = Redactor([])
    for path, text in sources(root):
        part = "tests and examples" if TEST_PATH.search(str(path)) else "code"
        result, log = (redactor.text(text, strict=strict) for strict in (False, True))
        before = text.count("[REDACTED")
        counts[part].update(
            lines=text.count("\n"),
            in_results=result.count("[REDACTED") - before,
            in_log=log.count("[REDACTED") - before,
        )
        if show and result != text:
            for line in result.splitlines():
                if "[REDACTED" in line:
                    print(f"    {path}: {line.strip()[:200]}")
    for part, count in counts.items():
        print(f"{root.name}, {part}: {dict(count)}")


def dummy_makers(chance: random.Random) -> dict[str, Callable[[], str]]:
    def drawn(alphabet: str, length: int) -> str:
        return "".join(chance.choices(alphabet, k=length))

    alphanumeric = string.ascii_letters + string.digits
    return {
        "32 hex digits": lambda: drawn("0123456789abcdef", 32),
        "24 letters and digits": lambda: drawn(alphanumeric, 24),
        "40 characters of base64": lambda: drawn(alphanumeric + "+/", 40),
        "16 characters with symbols": lambda: drawn(alphanumeric + "!#$%&()*+,-.:<=>?@[]^_{}~", 16),
        "a word, a number and a sign": lambda: (
            f"{chance.choice(WORDS).title()}{chance.randrange(10, 2030)}{drawn('!#$*.?@', 1)}"
        ),
        "four words with hyphens": lambda: "-".join(chance.sample(WORDS, 4)),
        "one word": lambda: chance.choice(WORDS),
    }


def report_misses(show: bool) -> None:
    """A dummy is missed if six of its characters in a row are left."""
    redactor = Redactor([])
    for kind, make in dummy_makers(random.Random(SEED)).items():
        missed = Counter(in_results=0, in_log=0)
        for place in PLACES * DUMMIES:
            dummy = make()
            for name, strict in (("in_results", False), ("in_log", True)):
                left = redactor.text(place.format(dummy), strict=strict)
                if any(dummy[start : start + 6] in left for start in range(len(dummy) - 5)):
                    missed[name] += 1
                    if show and not strict:
                        print(f"    {left!r}")
        print(f"{kind}: of {len(PLACES) * DUMMIES}, missed {dict(missed)}")


def seconds(function: Callable[[str], object], text: str) -> float:
    start = time.process_time()
    function(text)
    return time.process_time() - start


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
        # Each short text is new, since the redactor remembers short texts.
        short = sum(seconds(function, f"notes/{number:05}.md") for number in range(1000))
        ordinary = min(seconds(function, source) for _ in range(3))
        slowest, unit = max((seconds(function, filled(unit, MIB)), unit) for unit in HOSTILE)
        print(
            f"{name}: short string {short * 1000:.1f} us; 1 MiB of source {ordinary * 1000:.0f} ms;"
            f" slowest hostile input {unit!r}: 1 MiB {slowest:.2f} s,"
            f" 8 MiB {seconds(function, filled(unit, 8 * MIB)):.2f} s"
        )


if __name__ == "__main__":
    library, show = Path(sysconfig.get_path("stdlib")), "--show" in sys.argv
    for folder in [Path(each) for each in sys.argv[1:] if each != "--show"] or [library]:
        report_false_hits(folder, show)
    report_misses(show)
    texts = [text for path, text in sources(library) if not TEST_PATH.search(str(path))]
    print(f"scan: {sum(bool(envelope.scan(text)) for text in texts)} of {len(texts)} files flagged")
    report_speed("".join(texts)[:MIB])
