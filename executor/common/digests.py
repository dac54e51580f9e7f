"""Digests of JSON values. The log stores them, so their form must not change."""

import hashlib
import json


def json_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
