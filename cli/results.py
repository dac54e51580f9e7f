"""A Result as people read it."""

from collections.abc import Iterator

from fumehood.audit.text import json_line, visible
from fumehood.cli.display import first_names, status_word
from fumehood.executor import Result
from fumehood.language import _, term, translated

_MAX_LISTED = 50


def print_result(number: int, result: Result) -> None:
    note = _(" (dry run: nothing was changed)") if result.dry_run else ""
    if result.enforcement.level == "directory-only":
        note += _(" (directory-only)")
    print(f"{number:>3} {status_word(result.status, 9)} {visible(result.tool)}{note}".rstrip())
    for line in (*_details(result), *changes(result), *remarks(result)):
        print(f"      {visible(line)}")


def is_unreadable(result: Result) -> bool:
    """Whether the input was not a tool call at all."""
    return bool(result.findings) and result.findings[0].layer == "proposal" and not result.tool


def _details(result: Result) -> Iterator[str]:
    for finding in result.findings:
        yield f"{finding.layer}/{finding.code}: {translated(finding.message)}"
    if result.value is not None:
        yield f"= {json_line(result.value)}"
    for mark, text in (("|", result.stdout), ("!", result.stderr)):
        if text and not (result.error or "").endswith(text.strip()):
            for line in text.removesuffix("\n").split("\n"):
                yield f"{mark} {line.expandtabs()}"
    if reached := dict.fromkeys(f"{c.host}:{c.port}" for c in result.connections if c.allowed):
        yield _("connected to {hosts}", hosts=", ".join(reached))
    if result.status == "failed" and not result.error:
        yield _("exit status {code}", code=result.exit_code)


def changes(result: Result) -> Iterator[str]:
    effects = result.effects or []
    yield from (f"{term(effect.change)} {effect.path}" for effect in effects[:_MAX_LISTED])
    if len(effects) > _MAX_LISTED:
        yield _("and {count} more (--json lists them)", count=len(effects) - _MAX_LISTED)
    if result.dry_run and result.diff:
        yield from result.diff.expandtabs().split("\n")[:-1]


def remarks(result: Result) -> Iterator[str]:
    """What the sandbox has to add to the child's own output."""
    if result.error:
        yield translated(result.error)
    if result.truncated and result.limit != "output":
        yield _(
            "output was cut: the tool wrote {out} bytes of stdout and {err} of stderr "
            "(--max-output)",
            out=result.stdout_bytes,
            err=result.stderr_bytes,
        )
    for denial in result.denials:
        remedy = _("to allow it: {remedy}", remedy=denial.remedy)
        yield _(
            "the sandbox denied: {operation} {target} ({source}); {remedy}",
            operation=term(denial.operation),
            target=denial.target,
            source=term(denial.source),
            remedy=remedy if denial.remedy else _("no option can allow this"),
        )
    if result.held:
        yield _(
            "held back until you accept the change: {names}; see `fumehood accept`",
            names=first_names(result.held),
        )
    for job in result.jobs:
        yield _("left running: process {pid}, {command}", pid=job.pid, command=job.command)
    for warning in result.warnings:
        yield _("WARNING: {reason}", reason=warning.message)
