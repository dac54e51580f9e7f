"""`fumehood audit`."""

import argparse

from fumehood.audit.log import default_path, read_records
from fumehood.audit.records import calls, reason
from fumehood.audit.text import json_line, shorten, visible
from fumehood.cli.display import status_word


def show(options: argparse.Namespace) -> int:
    for call in calls(read_records(options.audit or default_path())):
        if options.json:
            print(json_line(call))
            continue
        arguments = shorten(json_line(call.get("raw", call.get("arguments"))), 120)
        what = visible(f"{call['tool'] or '-'} {arguments}")
        why = f"  [{visible(shorten(text, 200))}]" if (text := reason(call)) else ""
        print(visible(call["time"]), status_word(call["status"], 9), what + why)
    return 0
