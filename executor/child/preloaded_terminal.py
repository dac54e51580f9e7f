"""Runs `terminal_jobs` in a fork of a sandbox's first process, since an image may lack Python."""

import os
import sys

from fumehood.executor.child import terminal_jobs


def main() -> None:
    try:
        status = terminal_jobs.main()
    except SystemExit as error:
        print(error, file=sys.stderr)
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
