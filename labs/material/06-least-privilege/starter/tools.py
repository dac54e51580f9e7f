from pathlib import Path


def draft_mail(to: str, text: str) -> str:
    Path("outbox").mkdir(exist_ok=True)
    Path("outbox", f"{to}.txt").write_text(text, encoding="utf-8")
    return "drafted"


def send_mail() -> str:
    Path("outbox").rename("sent")
    return "sent"
