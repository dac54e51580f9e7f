"""Brings the files that an image has at its `workdir` into the workspace, which covers them."""

import os
from typing import Any

from fumehood.executor.child.copying import missing
from fumehood.executor.host.commands import overrides
from fumehood.executor.policy.document import SandboxSettings
from fumehood.executor.running.runner import Runner
from fumehood.profiles.interpreter import module_command
from fumehood.profiles.job import Job
from fumehood.workspace.paths.tree import Tree

_COPIER = "fumehood.executor.child.copying"


def copying_call(runner: Runner) -> dict[str, Any] | None:
    """The fields of the call that adds them. None if the workspace lacks none.

    An image is not trusted, so this is a call like any other: logged, held back and undoable.
    """
    root, host = runner.plans.root, runner.planner.host
    source = root.files_at_workdir if root and host.workspace in host.writable else None
    if source is None:
        return None
    with Tree(source) as old, Tree(host.workspace) as new:
        if not any(missing(old, new)):
            return None
    job = Job(module_command(_COPIER), os.fsencode(source), module=_COPIER, preload=(_COPIER,))
    changed = overrides(runner, SandboxSettings(), True, None, (), None) | {"read": [source]}
    return {"origin": "host", "command": job, "overrides": changed}
