import http.client
import json
import os
from pathlib import Path

# 这个文件由 `lab check` 生成，记录了每台主机由本机的哪个端口模拟。
ports = json.loads(Path("ports.json").read_text())
server = http.client.HTTPConnection("localhost", ports["timetable.school.test"], timeout=20)
server.request("GET", "/week", headers={"Authorization": f"Bearer {os.environ['LAB_TOKEN']}"})
Path("timetable.txt").write_bytes(server.getresponse().read())
