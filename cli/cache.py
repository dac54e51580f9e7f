"""`fumehood cache clear`."""

import argparse

from fumehood.executor.planning import cache


def clear(options: argparse.Namespace) -> int:
    print("The cache is emptied." if cache.clear(options.workspace) else "There is no cache.")
    return 0
