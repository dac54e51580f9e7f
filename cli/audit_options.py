"""The grammar of `fumehood audit`. Each action's handler has its name, in `cli.audit`."""

import argparse
from collections.abc import Callable


def _show(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print one JSON object a call")


# Name: (summary, example, what adds its options).
ACTIONS: dict[str, tuple[str, str, Callable[[argparse.ArgumentParser], None]]] = {
    "show": ("List the logged calls.", "--json", _show),
}
