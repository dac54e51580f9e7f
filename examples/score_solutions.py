"""Scores model-written solutions, each in a sandbox of its own.

usage: python score_solutions.py SAMPLES.jsonl [RAY_ADDRESS]

A line of the file has `task_id`, `prompt`, `completion`, `test` and `entry_point`.
"""

import json
import sys
from collections import Counter

from fumehood import run_batch


def jobs(lines):
    for number, row in enumerate(map(json.loads, filter(str.strip, lines))):
        program = f"{row['prompt']}{row['completion']}\n{row['test']}\ncheck({row['entry_point']})"
        yield {
            "id": f"{row['task_id']}#{number}",
            "files": {"main.py": f"{program}\nopen('passed', 'x')"},  # `exit(0)` is not a pass.
            "argv": [sys.executable, "main.py"],
            "collect": ["passed"],
            "timeout": 5,
        }


with open(sys.argv[1], encoding="utf-8-sig") as samples:
    results = run_batch(jobs(samples), ray=sys.argv[2] if sys.argv[2:] else None)
    score = Counter("passed" if each.collected else each.limit or "failed" for each in results)
print(f"{score['passed']} of {score.total()} passed: {dict(sorted(score.items()))}")
