"""Stand-ins for sandbox-exec and log, with which the Seatbelt backend runs on Linux."""

from pathlib import Path

from fumehood.profiles.interpreter import base_executable
from support import write

MODEL = Path(__file__).parent / "profiles" / "seatbelt_model.py"
CONFINES_NOTHING = "words = sys.argv[sys.argv.index('--') + 1 :]; os.execv(words[0], words)"


def modelled(*ignoring):
    return f"runpy.run_path({str(MODEL)!r})['stand_in'](sys.argv[1:], {ignoring})"


def script(path, body):
    header = f"#!{base_executable()} -IB\nimport json, os, runpy, sys, time\n"
    return str(write(path, header + body, 0o755))
