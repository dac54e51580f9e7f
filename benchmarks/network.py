"""What the gateway costs, on loopback: python benchmarks/network.py

The same client runs in the sandbox and outside it, against a server in a process of its own.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from fumehood import Supervisor

SERVER = """
import socket, threading
def serve(client):
    with client:
        for _ in range(int(client.recv(16) or 0)):
            client.sendall(block)
        client.sendall(b".")
block, listener = bytes(1 << 20), socket.create_server(("127.0.0.1", 0), backlog=512)
print(listener.getsockname()[1], flush=True)
while True:
    threading.Thread(target=serve, args=listener.accept()[:1]).start()
"""
CLIENT = """
import json, socket, statistics, sys, time
place, room = (sys.argv[1], int(sys.argv[2])), bytearray(1 << 20)
def fetch(blocks):
    began = time.perf_counter()
    with socket.create_connection(place) as server:
        server.sendall(b"%d\\n" % blocks)
        size = sum(iter(lambda: server.recv_into(room), 0))
    assert size == (blocks << 20) + 1
    return time.perf_counter() - began
figures = {
    "MB/s": statistics.median(1000 * 1.048576 / fetch(1000) for _ in range(5)),
    "ms a connection": statistics.median(fetch(0) for _ in range(500)) * 1e3,
}
held = [socket.create_connection(place) for _ in range(200)]
for each in held:
    each.sendall(b"0\\n")
print(json.dumps(figures | {"at once": sum(each.recv(1) == b"." for each in held)}))
"""


def call_ms(hoods: list[Supervisor]) -> list[float]:
    times: list[list[float]] = [[] for _ in hoods]
    for _ in range(200):
        for hood, spent in zip(hoods, times, strict=True):
            began = time.perf_counter()
            assert hood.exec(["/bin/true"]).status == "executed"
            spent.append((time.perf_counter() - began) * 1e3)
    return [median(each) for each in times]


def main(root: Path, port: str) -> None:
    (root / "ws").mkdir()
    sandbox = {"network": [f"api.test:{port}"], "hosts": {"api.test": "127.0.0.1"}}
    client = [sys.executable, "-c", CLIENT]
    with (
        Supervisor(root / "ws", {"sandbox": sandbox}, audit=root / "log.db") as listed,
        Supervisor(root / "ws", audit=root / "log.db") as offline,
    ):
        inside = json.loads(listed.exec([*client, "api.test", port]).stdout)
        outside = json.loads(subprocess.check_output([*client, "127.0.0.1", port]))
        print(f"{'':<24}{'gateway':>10}{'direct':>10}")
        for name in inside:
            print(f"{name:<24}{inside[name]:>10.2f}{outside[name]:>10.2f}")
        times = call_ms([listed, offline])
        print("ms a call, with a list and without:", *(f"{each:.2f}" for each in times))


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(prefix="fumehood-") as folder,
        subprocess.Popen([sys.executable, "-c", SERVER], stdout=subprocess.PIPE) as server,
    ):
        try:
            main(Path(folder), server.stdout.readline().decode().strip())
        finally:
            server.kill()
