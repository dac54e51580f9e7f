"""Sends every call's pictures through one converter, so that no provider refuses them.

The supervisor decodes no picture. The converter does, in a sandbox without the workspace or a
network, and its answer is checked like any child's.
"""

import binascii
import json
import re
from dataclasses import replace

from fumehood.executor.call import Call
from fumehood.executor.child.pictures import IMAGE_ROOM, MAX_IMAGES, media_type
from fumehood.executor.planning.call_plans import CallPlans
from fumehood.executor.result import Alert, Image
from fumehood.profiles.interpreter import module_command, package_folders
from fumehood.profiles.job import Job, SandboxError
from fumehood.profiles.profile import Limits

_CONVERTER = "fumehood.executor.child.converting"
_CODE = tuple(package_folders("audit", "executor", "language", "workspace"))
_LIMITS = Limits(seconds=30, kept_output=IMAGE_ROOM)


def convert_pictures(call: Call, plans: CallPlans) -> None:
    """Replaces the result's pictures, and warns of each that is changed or left out."""
    given = [image.data for image in call.result.images]
    if not given:
        return
    call.update(images=[])
    images, notes = [], []
    for number, answer in enumerate(_answers(given[:MAX_IMAGES], call, plans), 1):
        image, note = _read(answer)
        images += [image] if image else []
        notes += [f"Picture {number} {note}."] if note else []
    if len(given) > MAX_IMAGES:
        notes.append(f"Only the first {MAX_IMAGES} of {len(given)} pictures are shown.")
    call.update(images=images)
    call.warn(*(Alert("picture_changed", None, note) for note in notes))


def _answers(pictures: list[str], call: Call, plans: CallPlans) -> list[object]:
    """The converter's answer for each picture, or None where it failed."""
    command = module_command(_CONVERTER, with_packages=True)
    stdin = json.dumps(pictures).encode()
    job = Job(command, stdin, cancel=call.cancel, module=_CONVERTER, preload=(_CONVERTER,))
    try:
        profile, _ = plans.planner.plan("none", code=_CODE)
        outcome = plans.backend.run(replace(profile, limits=_LIMITS), job)
        answers = json.loads(outcome.stdout.kept)
    except (SandboxError, ValueError, RecursionError):
        answers = None
    is_whole = isinstance(answers, list) and len(answers) == len(pictures)
    return answers if is_whole else [None] * len(pictures)


def _read(answer: object) -> tuple[Image | None, str]:
    """A picture goes outside the envelope, so it must have no room for words."""
    match answer:
        case [None, str(note)]:
            return None, note[:200]
        case [str(data), str(note)] if re.fullmatch("[A-Za-z0-9+/]{48,}={0,2}", data):
            if kind := media_type(binascii.a2b_base64(data[:48])):
                return Image(kind, data), note[:200]
    return None, "is left out: it could not be converted"
