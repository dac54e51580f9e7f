"""A process that restores the user's terminal if fumehood is killed before it can do so.

Its stdout is the terminal. Each line on its stdin holds, in hex, what to write there now. It is
ended by a signal when it is no longer needed, so the end of stdin means that fumehood has died.
"""

import marshal
import os
import sys
import termios


def main() -> None:
    usual, raw = marshal.loads(bytes.fromhex(sys.argv[1]))
    undoing = ""
    for line in sys.stdin:
        undoing = line
    os.write(1, bytes.fromhex(undoing))
    if termios.tcgetattr(1) == raw:  # Otherwise the shell has already set it as it wants it.
        termios.tcsetattr(1, termios.TCSAFLUSH, usual)
