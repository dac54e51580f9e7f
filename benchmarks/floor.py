"""The least that `fumehood exec -- /bin/true` could cost in Python. `speed.py` times it.

usage: python benchmarks/floor.py LOG BWRAP_WORD...

It loads the standard modules that the command needs, compiles the system call filter, syncs two
records, and starts a Python in bubblewrap that forks the command. It reads no policy, checks
nothing, finds no secrets or programs, loads no filter and keeps no limits.
"""

import argparse
import dataclasses  # noqa: F401
import hashlib
import json
import os
import socket  # noqa: F401
import sqlite3
import subprocess
import sys
import threading  # noqa: F401

import pyseccomp

FIRST_PROCESS = "import ctypes, os; os.wait() if os.fork() else os.execv('/bin/true', ['x'])"
ALLOWED_CALLS = 280


def record(log: sqlite3.Connection, text: str) -> None:
    with log:
        log.execute("INSERT INTO records VALUES (?)", [hashlib.sha256(text.encode()).hexdigest()])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("log")
    parser.add_argument("words", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    log = sqlite3.connect(options.log)
    log.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS records (hash)")
    record(log, json.dumps(options.words))
    python = [os.path.realpath(sys.executable), "-I", "-S", "-c", FIRST_PROCESS]
    prefix = ["--ro-bind", sys.base_prefix, sys.base_prefix]
    with subprocess.Popen([*options.words, *prefix, *python]) as sandbox:
        rules = pyseccomp.SyscallFilter(pyseccomp.KILL)
        for number in range(ALLOWED_CALLS):
            rules.add_rule(pyseccomp.ALLOW, number)
        with open(os.devnull, "wb") as nowhere:
            rules.export_bpf(nowhere)
    record(log, str(sandbox.returncode))
    sys.exit(sandbox.returncode)


if __name__ == "__main__":
    main()
