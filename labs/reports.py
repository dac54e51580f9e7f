"""Reads what `doctor --json` wrote. The files are other people's, so nothing is taken on trust."""

import json
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fumehood.executor.errors import ConfigurationError
from fumehood.labs.probes import Verdict

_LARGEST_FILE = 1 << 20
_Name = Annotated[str, Field(max_length=200)]


class _Part(BaseModel):
    """How every part of a report is validated."""

    # Unknown keys are passed over, so that a later version's report still loads.
    model_config = ConfigDict(strict=True, frozen=True)


class ReportedEnforcement(_Part):
    """The backend that a report is about."""

    backend: _Name


class ReportedProbe(_Part):
    """One probe's verdict in a report."""

    name: _Name
    verdict: Verdict


class MachineReport(_Part):
    """What `doctor --json` wrote."""

    platform: _Name
    kernel: _Name
    wine: bool
    error: str | None
    enforcement: ReportedEnforcement
    probes: list[ReportedProbe]


def load_report(path: str) -> MachineReport:
    try:
        with open(path, "rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise ConfigurationError(f"{path}: {error.strerror}; check the path") from None
    try:
        return _parse(content)
    except ValueError as error:
        raise ConfigurationError(f"{path} is not from `fumehood doctor --json`: {error}") from None


def _parse(content: bytes) -> MachineReport:
    if len(content) > _LARGEST_FILE:
        raise ValueError("it is larger than 1 MiB")
    try:
        # Given bytes, json also takes a BOM, and the UTF-16 that PowerShell's `>` writes.
        document = json.loads(content)
    except (ValueError, RecursionError):
        raise ValueError("it is not one JSON value") from None
    try:
        return MachineReport.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the top level"
        problem = "Input should be an object" if first["type"] == "model_type" else first["msg"]
        raise ValueError(f"{place}: {problem}") from None
