"""A script that stands in for a model: python server_agent.py WORKSPACE

It starts a web server in one call, tests it in the next, reads its log and stops it.
"""

import re
import shlex
import sys

from fumehood import Supervisor

PYTHON = shlex.quote(sys.executable)
FETCH = """\
import time, urllib.request
for attempt in range(300):
    try:
        page = urllib.request.urlopen("http://localhost:8000/").read().decode()
        break
    except OSError:
        time.sleep(0.1)
page
"""

with Supervisor(sys.argv[1], policy="agent") as hood:
    hood.call("write_file", {"path": "site/index.html", "content": "<h1>It works</h1>"})
    started = hood.call("run_terminal", {"cmd": f"cd site; {PYTHON} -m http.server -b 127.0.0.1 &"})
    process, log = re.search(r"process (\d+), output in (\S+):", started.text).groups()
    print(hood.call("run_python", {"code": FETCH}).value)
    stopped = hood.call("run_terminal", {"cmd": f"grep -o 'GET.*' {log}; kill {process}"})
    print(stopped.stdout, end="")
