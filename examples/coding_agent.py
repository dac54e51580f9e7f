"""A script that stands in for a model: python coding_agent.py REPOSITORY FUNCTION TEST_COMMAND

It is told which function is wrong. It tries the opposite of each operator there until the tests
pass, and then commits. It knows only what the replies say, as a model would.
"""

import re
import sys

from fumehood import Supervisor

OPPOSITES = {" < ": " <= ", " > ": " >= ", " + ": " - ", " == ": " != ", " === ": " !== "}
OPPOSITES |= {second: first for first, second in OPPOSITES.items()}
repository, function, tests = sys.argv[1:]


def ask(tool, **arguments):
    """Whether the call worked, and the lines of its reply without the envelope around them."""
    result = hood.call(tool, arguments)
    print(f"[{result.status}] {tool}: {len(result.text.encode())} bytes", *result.denials)
    return result.status == "executed", result.text.splitlines()[1:-1]


def attempts():
    _, places = ask("grep", pattern=rf"(def|function) {function}\(", glob="*.{py,js}")
    for path, number in re.findall(r"(?m)^([^:\n]+):(\d+):", "\n".join(places)):
        _, lines = ask("read_file", path=path, offset=int(number), limit=60)
        for line in lines:
            for old, new in OPPOSITES.items():
                if old in line:
                    yield path, line, line.replace(old, new, 1)


with Supervisor(repository, policy="agent") as hood:
    if ask("run_terminal", cmd=tests)[0]:
        sys.exit("The tests pass already.")
    for path, old, new in attempts():
        if ask("edit_file", path=path, old=old, new=new)[0]:
            if ask("run_terminal", cmd=tests, timeout=120)[0]:
                sys.exit(not ask("run_terminal", cmd=f"git commit -am 'Fix {function}'")[0])
            ask("edit_file", path=path, old=new, new=old)
    sys.exit("No fix was found.")
