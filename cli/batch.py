"""`fumehood batch`: the progress bar and the summary."""

import argparse
import json
import os
import sys

from tqdm import tqdm

from fumehood.audit.text import visible
from fumehood.cli.display import complain, tally
from fumehood.cli.supervisors import policy_with_flags
from fumehood.executor.batch.batch import Batch
from fumehood.executor.errors import ConfigurationError
from fumehood.language import _


def run(options: argparse.Namespace) -> int:
    names = ("ray", "redact", "retry_networked", "audit", "backend", "session", "user")
    settings = {name: getattr(options, name) for name in names}
    policy = policy_with_flags(options)
    batch = Batch(options.file, options.output, policy=policy, workers=options.jobs, **settings)
    with batch:
        lines = _lines_in(options.file) if sys.stderr.isatty() else None
        done = batch.ledger.current().total()
        try:
            with tqdm(total=lines, initial=done, unit="job", disable=None) as bar:
                for result in batch.results():
                    # An edited job counts twice: as done earlier, and when it runs again.
                    bar.total = lines and lines + batch.ledger.edited
                    bar.update()
                    if result.findings and batch.counts["rejected"] == 1:
                        cause = result.findings[0].message
                        said = _("the first rejected job: {reason}", reason=cause)
                        bar.write(f"fumehood: {visible(said)}", sys.stderr)
        except BaseException as error:
            # An unusable input fails in the same way again, and its error says what to do.
            if batch.counts or not isinstance(error, ConfigurationError):
                said = _(
                    "Stopped at {summary}. Run it again for the rest.", summary=_summary(batch)
                )
                print(said, file=sys.stderr)
            raise
    earlier, edited = batch.ledger.current(), batch.ledger.edited
    counts = {"statuses": earlier + batch.counts, "earlier": earlier.total(), "edited": edited}
    # The results themselves may be going to stdout.
    stream = sys.stdout if os.path.isfile(options.output) else sys.stderr
    print(json.dumps(counts) if options.json else _summary(batch), file=stream)
    if earlier and not (batch.counts or options.json):
        complain(
            _("nothing ran, as the output has every job; to run jobs again, name a new output")
        )
    return 0


def _summary(batch: Batch) -> str:
    earlier, edited = batch.ledger.current(), batch.ledger.edited
    counts = earlier + batch.counts
    statuses = tally(counts.most_common())
    notes = {_("from an earlier run"): earlier.total(), _("edited since the last run"): edited}
    note = ", ".join(f"{count} {words}" for words, count in notes.items() if count)
    note = f" ({note})" if note else ""
    noun = _("result") if counts.total() == 1 else _("results")
    return f"{counts.total()} {noun}{note}: {statuses}".removesuffix(": ")


def _lines_in(path: str) -> int | None:
    if path == "-" or not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return sum(not line.isspace() for line in file)
