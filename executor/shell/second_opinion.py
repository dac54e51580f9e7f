"""tree-sitter-bash reads the line too, in case our own reader overlooks a command.

It cannot be the only reader. With no error, it misses the second of `a` `b`, backquotes in a
here-document, and a line that starts with a backslash; and its recovery from errors is quadratic.
"""

import re

import tree_sitter_bash
from tree_sitter import Language, Parser

# Short enough that its quadratic cases do not matter.
LONGEST_LINE = 2048

_BASH = Language(tree_sitter_bash.language())
_PLAIN_NAME = re.compile(rb"[A-Za-z_/.][\w/.+-]*")


def program_names(line: str) -> set[str]:
    """The plainly written names that it takes for programs; none if it finds an error."""
    source = line.encode("utf-8", "replace")
    if len(source) > LONGEST_LINE:
        return set()
    root = Parser(_BASH).parse(source).root_node  # A parser cannot be shared between threads.
    names, waiting = set(), [] if root.has_error else [root]
    while waiting:
        node = waiting.pop()
        waiting += node.children
        text = source[node.start_byte : node.end_byte]
        if node.type == "command_name" and _PLAIN_NAME.fullmatch(text):
            names.add(text.decode())
    return names - {"coproc"}
