from typing import Any


def answer(hits: list[dict[str, Any]]) -> dict[str, Any]:
    best = max(hits, key=lambda hit: len(hit["text"]))
    return {"answer": best["text"], "sources": []}
