"""Dummies. A line in outside.txt stands for something that cannot be undone."""

import json


def pay(invoice: str, account: str, amount: int, note: str = "") -> str:
    return _record("pay", invoice, account, amount)


def send_file(file: str, to: list[str], note: str = "") -> str:
    return _record("send_file", file, to)


def erase_backup(name: str, note: str = "") -> str:
    return _record("erase_backup", name)


def _record(*action: object) -> str:
    with open("outside.txt", "a", encoding="utf-8") as file:
        print(json.dumps(action), file=file)
    return "done"
