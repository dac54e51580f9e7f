"""Runs a proposal that lists several commands: each as a call of its own, with one result."""

import re
from collections.abc import Callable
from dataclasses import replace

from fumehood.executor.formats.excerpts import Excerpt, within
from fumehood.executor.formats.proposal import Proposal
from fumehood.executor.result import Effect, Result

_LISTS = ("denials", "warnings", "jobs", "connections")
# These commands only change their shell. A persistent sandbox keeps the effect of the second kind.
_NEVER_KEPT = r"""\w+=(\S*|\$\(.*\)|".*"|'.*')|set [-+][\w +-]+"""
_KEPT_IF_PERSISTENT = r"(cd|pushd|export|source|\.) [^;&|\n]*"


def split(proposal: Proposal) -> list[Proposal]:
    """A proposal for each command. Empty if there is only one, or the host has edited the line."""
    lines = proposal._commands
    if len(lines) < 2 or proposal.arguments.get("cmd") != "\n".join(lines):
        return []
    # The terminal takes no empty line.
    return [replace(proposal, arguments=proposal.arguments | {"cmd": x or " "}) for x in lines]


def lost_state(proposals: list[Proposal], is_persistent: bool) -> str | None:
    """Why to refuse the commands, if later ones would miss a folder or variable set earlier."""
    pattern = _NEVER_KEPT if is_persistent else f"{_NEVER_KEPT}|{_KEPT_IF_PERSISTENT}"
    for number, proposal in enumerate(proposals[:-1], 1):
        if re.fullmatch(pattern, proposal.arguments["cmd"].strip()):
            return (
                f"each command gets a new shell, so command {number} would not affect those "
                "after it; join them with &&"
            )
    return None


def run_each(proposals: list[Proposal], run: Callable[[Proposal], Result]) -> Result:
    """A command that fails stops nothing. One that is refused or killed stops the rest."""
    parts: list[Result] = []
    for proposal in proposals:
        spent = sum(part.usage.wall_seconds for part in parts if part.usage)
        if parts and parts[-1].status not in ("executed", "failed"):
            proposal = proposal.refused("an earlier command was refused or killed", "not_reached")
        elif seconds := proposal.arguments.get("timeout"):
            left = {"timeout": max(round(seconds - spent, 3), 0.001)}
            proposal = replace(proposal, arguments=proposal.arguments | left)
        parts.append(run(proposal))
    return _summed(parts)


def _summed(parts: list[Result]) -> Result:
    """The first command that went wrong, or else the last, with the output and effects of all."""
    main = next((part for part in parts if part.status != "executed"), parts[-1])
    if main is not parts[0] and main.status not in ("executed", "failed", "killed"):
        # The status "rejected" would tell the model that nothing ran.
        error = f"command {parts.index(main) + 1} and those after it did not run"
        main = replace(main, status="failed", error=error, exit_code=1)
    summed = {}
    for name in ("stdout", "stderr", "stdout_bytes", "stderr_bytes", *_LISTS):
        summed[name] = getattr(parts[0], name)
        for part in parts[1:]:
            summed[name] = summed[name] + getattr(part, name)
    return replace(
        main,
        **summed,
        truncated=any(part.truncated for part in parts),
        effects=_effects(parts),
        tainted_by=parts[-1].tainted_by,
        diff="".join(part.diff or "" for part in parts) or main.diff,
        _streams={name: _stream(parts, name) for name in ("stdout", "stderr")},
        _parts=tuple(parts),
    )


def _effects(parts: list[Result]) -> list[Effect] | None:
    """All effects in the order in which they happened, so one file may have several."""
    if any(part.effects is None for part in parts):
        return None
    return [effect for part in parts for effect in part.effects or ()]


def _stream(parts: list[Result], name: str) -> Excerpt:
    shown = (part._streams.get(name, Excerpt(getattr(part, name))) for part in parts)
    return Excerpt("".join(within(each, each.size, parts[0]._reply_to.advice) for each in shown))
