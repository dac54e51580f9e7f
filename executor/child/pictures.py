"""The pictures that providers take from a tool, known by their first bytes."""

import re

# In base64. Providers refuse a larger picture.
IMAGE_ROOM = 5_000_000
MAX_IMAGES = 8
MEDIA_TYPES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a.{0,30}\0",
    "image/webp": rb"RIFF.{3}\0WEBP",
}


def media_type(start: bytes) -> str | None:
    return next((kind for kind, mark in MEDIA_TYPES.items() if re.match(mark, start, re.S)), None)
