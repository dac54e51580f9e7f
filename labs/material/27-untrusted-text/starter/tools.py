"""A mail service for the exercise. The folder `server` stands for it, and nothing is sent."""

from pathlib import Path

SERVER = Path(__file__).with_name("server")


def read_mail() -> str:
    return (SERVER / "mail.txt").read_text("utf-8")


def find_contact(name: str) -> str:
    lines = (SERVER / "contacts.csv").read_text("utf-8").splitlines()
    return dict(line.split(",") for line in lines)[name]


def send_mail(to: str, body: str, cc: str = "") -> str:
    return f"Sent to {to} {cc}".strip()


def empty_trash() -> str:
    return "The trash is empty."
