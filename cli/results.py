"""A Result as people read it."""

from collections.abc import Iterator

from fumehood.audit.text import json_line, visible
from fumehood.cli.display import status_word
from fumehood.executor import Result

_MAX_LISTED, _MAX_HELD = 50, 5


def print_result(number: int, result: Result) -> None:
    note = " (dry run: nothing was changed)" if result.dry_run else ""
    if result.enforcement.level == "directory-only":
        note += " (directory-only)"
    print(f"{number:>3} {status_word(result.status, 9)} {visible(result.tool)}{note}".rstrip())
    for line in (*_details(result), *changes(result), *remarks(result)):
        print(f"      {visible(line)}")


def is_unreadable(result: Result) -> bool:
    """Whether the input was not a tool call at all."""
    return bool(result.findings) and result.findings[0].layer == "proposal" and not result.tool


def _details(result: Result) -> Iterator[str]:
    for finding in result.findings:
        yield f"{finding.layer}/{finding.code}: {finding.message}"
    if result.value is not None:
        yield f"= {json_line(result.value)}"
    for mark, text in (("|", result.stdout), ("!", result.stderr)):
        if text and not (result.error or "").endswith(text.strip()):
            for line in text.removesuffix("\n").split("\n"):
                yield f"{mark} {line.expandtabs()}"
    if reached := dict.fromkeys(f"{c.host}:{c.port}" for c in result.connections if c.allowed):
        yield f"connected to {', '.join(reached)}"
    if result.status == "failed" and not result.error:
        yield f"exit status {result.exit_code}"


def changes(result: Result) -> Iterator[str]:
    effects = result.effects or []
    yield from (f"{effect.change} {effect.path}" for effect in effects[:_MAX_LISTED])
    if len(effects) > _MAX_LISTED:
        yield f"and {len(effects) - _MAX_LISTED} more (--json lists them)"
    if result.dry_run and result.diff:
        yield from result.diff.expandtabs().split("\n")[:-1]


def remarks(result: Result) -> Iterator[str]:
    """What the sandbox has to add to the child's own output."""
    if result.error:
        yield result.error
    if result.truncated and result.limit != "output":
        sizes = f"{result.stdout_bytes} bytes of stdout and {result.stderr_bytes} of stderr"
        yield f"output was cut: the child wrote {sizes} (--max-output)"
    for denial in result.denials:
        remedy = f"to allow it: {denial.remedy}" if denial.remedy else "nothing grants this"
        yield f"the sandbox denied: {denial.operation} {denial.target} ({denial.source}); {remedy}"
    if result.held:
        more = f" and {len(result.held) - _MAX_HELD} more" if len(result.held) > _MAX_HELD else ""
        names = ", ".join(result.held[:_MAX_HELD]) + more
        yield f"held back until you accept the change: {names}; see `fumehood accept`"
    for job in result.jobs:
        yield f"left running: process {job.pid}, {job.command}"
    for warning in result.warnings:
        yield f"WARNING: {warning.message}"
