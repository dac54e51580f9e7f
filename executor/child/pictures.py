"""The pictures that a tool may give, known by their first bytes."""

import re

# For all of one call's pictures, in base64, before they are converted.
IMAGE_ROOM = 32_000_000
MAX_IMAGES = 8
MEDIA_TYPES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a.{0,30}\0",
    "image/webp": rb"RIFF.{3}[\0\1]WEBP",
}


def media_type(start: bytes) -> str | None:
    return next((kind for kind, mark in MEDIA_TYPES.items() if re.match(mark, start, re.S)), None)
