"""`fumehood cache clear`."""

import argparse

from fumehood.executor.planning import cache
from fumehood.language import _


def clear(options: argparse.Namespace) -> int:
    was_there = cache.clear(options.workspace)
    print(_("The cache is emptied.") if was_there else _("There is no cache."))
    return 0
