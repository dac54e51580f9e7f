"""Compares the schema layer with the JSON Schema Test Suite.

usage: python benchmarks/schema_suite.py FOLDER   (the suite's tests/draft2020-12)
"""

import json
import sys
from collections import Counter
from pathlib import Path

from fumehood.executor.tools.schema import Schema


def main() -> int:
    counts: Counter[str] = Counter()
    for file in sorted(Path(sys.argv[1]).glob("*.json")):
        for group in json.loads(file.read_text(encoding="utf-8")):
            try:
                schema = Schema(group["schema"])
            except ValueError as error:
                counts["refused at load"] += len(group["tests"])
                print(f"{file.name}: {group['description']}: {error}")
                continue
            for case in group["tests"]:
                agrees = (not schema.findings(case["data"])) == case["valid"]
                kind = "objects" if isinstance(case["data"], dict) else "other values"
                counts[f"{kind} {'agree' if agrees else 'DISAGREE'}"] += 1
    print(", ".join(f"{count} {name}" for name, count in sorted(counts.items())))
    return any("DISAGREE" in name for name in counts)


if __name__ == "__main__":
    sys.exit(main())
