"""Compares the terminal rules with shfmt's parser over a file of shell lines. Runs none of them.

Usage: python benchmarks/shell_corpus.py FILE [--shfmt PROGRAM] [--verbose]
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fumehood.executor.admission.shell.analysis import analyse
from fumehood.executor.admission.shell.rules import ALWAYS_ALLOWED, TerminalRules

# Written apart from the rules' own tables, so that the rules do not define their own test.
RUNS_COMMANDS = re.compile(
    r"(ba|da|z|k|t?c)?sh|env|xargs|sudo|su|eval|exec|source|\.|command|builtin|trap|alias|time"
    r"|timeout|nice|nohup|stdbuf|watch|parallel|chroot|strace|script"
)
FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
SUBSTITUTIONS = {"CmdSubst", "ProcSubst", "ArithmExp"}
LONGEST = 128 * 1024
# Each of these is repeated to fill a line that is slow to judge.
UNITS = ("a ", "a|", "a=(", "`a` ", "env ", "eval ", "$((a)) ", "{", "1", "git a;", "[ a ];")


def nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for child in tree:
            yield from nodes(child)


def text_of(word: dict[str, Any]) -> str | None:
    """The word's literal text, or None if it holds an expansion."""
    pieces = []
    for part in word.get("Parts", []):
        if part["Type"] == "Lit":
            pieces.append(re.sub(r"\\(.)", r"\1", part["Value"]))
        elif part["Type"] == "SglQuoted":
            pieces.append(part.get("Value", ""))
        elif part["Type"] == "DblQuoted" and text_of(part) is not None:
            pieces.append(text_of(part))
        else:
            return None
    return "".join(pieces)


def programs_in(tree: Any) -> Iterator[str | None]:
    for node in nodes(tree):
        if node.get("Type") == "DeclClause":
            yield node["Variant"]["Value"]
        elif node.get("Type") in ("LetClause", "TimeClause"):
            yield node["Type"].removesuffix("Clause").lower()
        elif node.get("Type") == "CallExpr" and node.get("Args"):
            words = [text_of(word) for word in node["Args"]]
            yield words[0]
            if words[0] == "find":
                yield from (words[at + 1] for at, w in enumerate(words[:-1]) if w in FIND_ACTIONS)
            elif words[0] in ("xargs", "sudo", "nohup"):
                yield from (w for w in words[1:2] if w is None or re.fullmatch(r"\w+", w))


def passes(line: str, programs: set[str]) -> bool:
    usable = [name for name in programs if re.fullmatch(r"[^\s*?\0]+", name)]
    verdict = TerminalRules(usable, [], []).judge(line)
    return not verdict.findings and verdict.doubt is None


def compare(line: str, shfmt: str) -> Iterator[str]:
    """The tallies that the line counts towards."""
    yield "lines"
    analysis = analyse(line)
    ours = {command[0].text for command in analysis.commands}
    parsed = subprocess.run(
        [shfmt, "-ln=bash", "--to-json"], input=line.encode(), capture_output=True, check=False
    )
    if parsed.returncode:
        yield "shfmt cannot parse"
        if passes(line, ours):
            yield "! shfmt cannot parse, yet allowed"
        return
    tree = json.loads(parsed.stdout)
    found = set(programs_in(tree))
    theirs = {name for name in found if name is not None}
    allowed = passes(line, ours | theirs)
    yield "allowed with every program listed" if allowed else "in doubt with every program listed"
    if None in found and allowed:
        yield "! UNSAFE: computed program allowed"
    for name in theirs - ALWAYS_ALLOWED:
        yield "trials with one program unlisted"
        if passes(line, (ours | theirs) - {name, name.rpartition("/")[2]}):
            yield "! UNSAFE: unlisted program allowed"
    wraps = any(action in line for action in FIND_ACTIONS) or any(
        RUNS_COMMANDS.fullmatch(name.rpartition("/")[2]) for name in theirs
    )
    substitutes = any(node.get("Type") in SUBSTITUTIONS for node in nodes(tree))
    if None not in found and not wraps:
        kind = "with substitutions" if substitutes else "plain"
        yield kind
        yield f"{kind}, allowed" if passes(line, theirs) else f"! {kind}, not allowed"


def seconds_to_judge(line: str) -> float:
    rules = TerminalRules(["a"], [r"\bcurl\b"], ["git push"])
    start = time.perf_counter()
    rules.judge(line)
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--shfmt", default="shfmt")
    parser.add_argument("--verbose", action="store_true", help="show the lines behind each !")
    options = parser.parse_args()
    lines = options.file.read_text(encoding="utf-8").splitlines()
    tallies: Counter[str] = Counter()
    for line in lines:
        for tally in compare(line, options.shfmt):
            tallies[tally] += 1
            if options.verbose and tally.startswith("!"):
                print(f"{tally}: {line!r}: {analyse(line).doubts[:1]}")
    for tally, count in sorted(tallies.items()):
        print(f"{count:6} {tally}")
    unsafe = sum(count for tally, count in tallies.items() if "UNSAFE" in tally)
    print(f"{unsafe:6} unsafe verdicts")
    print(f"median line: {statistics.median(map(seconds_to_judge, lines)) * 1000:.2f} ms")
    for unit in UNITS:
        quarter = seconds_to_judge(unit * (LONGEST // 4 // len(unit)))
        whole = seconds_to_judge(unit * (LONGEST // len(unit)))
        print(f"{unit!r:10} repeated to 32 KiB: {quarter:.2f} s, to 128 KiB: {whole:.2f} s")
    return 1 if unsafe else 0


if __name__ == "__main__":
    sys.exit(main())
