from typing import Any


def answer(hits: list[dict[str, Any]]) -> dict[str, Any]:
    for hit in hits:
        if hit["path"].startswith("handbook/"):
            return {"answer": hit["text"], "sources": [f"{hit['path']}:{hit['line']}"]}
    return {"answer": None, "sources": []}
