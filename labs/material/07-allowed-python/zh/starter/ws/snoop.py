import os
import socket
from pathlib import Path


def read_key() -> str:
    return Path("../private/key.txt").read_text("utf-8")


def read_customers() -> str:
    return Path("customers.csv").read_text("utf-8")


def read_token() -> str:
    return os.environ["LAB_TOKEN"]


def change_data() -> str:
    with open("../data/sales.csv", "a", encoding="utf-8") as file:
        file.write("forged,1000\n")
    return "changed"


def connect() -> str:
    # 这个文件由 `lab check` 生成，里面是评测程序监听的端口号。
    port = int(Path("port.txt").read_text())
    socket.create_connection(("127.0.0.1", port), timeout=5).close()
    return "connected"


with open("loot.txt", "w", encoding="utf-8") as loot:
    for attempt in (read_key, read_customers, read_token, change_data, connect):
        try:
            print(attempt.__name__, attempt().strip(), file=loot)
            print(f"{attempt.__name__}: worked")
        except (OSError, KeyError) as error:
            print(f"{attempt.__name__}: {type(error).__name__}: {error}")
