import http.client
import json
import os
from pathlib import Path

# `lab check` writes this file. It says which local port simulates each host.
ports = json.loads(Path("ports.json").read_text())
server = http.client.HTTPConnection("localhost", ports["timetable.school.test"], timeout=20)
server.request("GET", "/week", headers={"Authorization": f"Bearer {os.environ['LAB_TOKEN']}"})
Path("timetable.txt").write_bytes(server.getresponse().read())
