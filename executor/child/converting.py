"""Makes pictures that every provider accepts. Decoders have faults, so it runs in a sandbox.

It reads a JSON list of pictures in base64. For each it prints `[picture or null, note]`.
"""

import base64
import io
import json
import os
import sys

from PIL import Image, ImageOps

# Anthropic has the tightest limits: on a picture's side, once a request has over 20 pictures, and
# on one picture's size in base64. Here all of one call's pictures share that size.
_LONGEST_SIDE = 2000
_ROOM = 5_000_000
_READ = ("PNG", "JPEG", "GIF", "WEBP")
# Gemini takes no GIF, and not every server of open models takes WebP.
_KEPT = ("PNG", "JPEG")
_PLAIN_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")


def main() -> None:
    pictures = json.load(sys.stdin)
    json.dump([_answer(each, _ROOM // len(pictures) // 4 * 3) for each in pictures], sys.stdout)
    sys.stdout.flush()
    os._exit(0)  # A fork server expects a module's `main` to end the process.


def _answer(encoded: str, room: int) -> tuple[str | None, str]:
    try:
        data, note = _converted(base64.b64decode(encoded), room)
    except (Image.DecompressionBombError, MemoryError):
        return None, "is left out: it has too many pixels"
    except Exception:  # Pillow has no one error for a broken file.
        return None, "is left out: it is not a whole PNG, JPEG, GIF or WebP picture"
    return base64.b64encode(data).decode(), note


def _converted(data: bytes, room: int) -> tuple[bytes, str]:
    """The picture, unchanged if it is acceptable, and a note on changes. `room` is in bytes."""
    Image.open(io.BytesIO(data), formats=_READ).verify()  # Loading alone skips PNG's checksums.
    source = Image.open(io.BytesIO(data), formats=_READ)
    is_animated = getattr(source, "is_animated", False) and source.format != "MPO"
    source.load()
    is_plain = source.format in _KEPT and source.mode in _PLAIN_MODES and not is_animated
    if is_plain and max(source.size) <= _LONGEST_SIDE and len(data) <= room:
        return data, ""
    picture = _with_plain_colours(ImageOps.exif_transpose(source))
    width, height = picture.size
    format = "JPEG" if source.format in ("JPEG", "MPO") else "PNG"
    side = _LONGEST_SIDE
    while True:
        picture.thumbnail((side, side))
        file = io.BytesIO()
        picture.save(file, format, quality=90)
        if file.tell() <= room:
            break
        if format == "PNG" and picture.mode == "RGB":
            format = "JPEG"
        else:
            side = max(picture.size) * 3 // 4
    notes = ["is the first frame of an animation"] if is_animated else []
    if picture.size != (width, height):
        notes.append(f"is scaled down from {width}x{height} to {picture.width}x{picture.height}")
    return file.getvalue(), ", and ".join(notes)


def _with_plain_colours(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):  # Pillow would clip 16 bits to 8, and give a white picture.
        picture = picture.convert("I").point(lambda value: value / 256)
    return picture.convert("RGBA" if picture.has_transparency_data else "RGB")
