"""`fumehood batch`: the progress bar and the summary."""

import argparse
import json
import os
import sys

from tqdm import tqdm

from fumehood.audit.text import visible
from fumehood.cli.display import complain
from fumehood.cli.supervisors import policy_with_flags
from fumehood.executor.batch.batch import Batch


def run(options: argparse.Namespace) -> int:
    names = ("ray", "redact", "retry_networked", "audit", "backend", "session", "user")
    settings = {name: getattr(options, name) for name in names}
    policy = policy_with_flags(options)
    with Batch(
        options.file, options.output, policy=policy, workers=options.jobs, **settings
    ) as batch:
        total = _lines_in(options.file) if sys.stderr.isatty() else None
        try:
            with tqdm(total=total, initial=batch.earlier.total(), unit="job", disable=None) as bar:
                for result in batch.results():
                    bar.update()
                    if result.findings and batch.counts["rejected"] == 1:
                        cause = visible(result.findings[0].message)
                        bar.write(f"fumehood: the first rejected job: {cause}", sys.stderr)
        except BaseException:
            print(f"Stopped at {_summary(batch)}. Run it again for the rest.", file=sys.stderr)
            raise
    counts = {"statuses": batch.earlier + batch.counts, "earlier": batch.earlier.total()}
    # The results themselves may be going to stdout.
    stream = sys.stdout if os.path.isfile(options.output) else sys.stderr
    print(json.dumps(counts) if options.json else _summary(batch), file=stream)
    if batch.earlier and not (batch.counts or options.json):
        complain("nothing ran, as the output has every id; to run jobs again, name a new output")
    return 0


def _summary(batch: Batch) -> str:
    counts, earlier = batch.earlier + batch.counts, batch.earlier.total()
    statuses = ", ".join(f"{count} {visible(status)}" for status, count in counts.most_common())
    note = f" ({earlier} from an earlier run)" * bool(earlier)
    noun = "result" if counts.total() == 1 else "results"
    return f"{counts.total()} {noun}{note}: {statuses}".removesuffix(": ")


def _lines_in(path: str) -> int | None:
    if path == "-" or not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return sum(not line.isspace() for line in file)
