"""Turns an approved call into a job for a backend."""

import binascii
import functools
import json
import math
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fumehood.executor.call import Call
from fumehood.executor.child.pictures import IMAGE_ROOM, MAX_IMAGES
from fumehood.executor.planning.host_paths import HostPaths
from fumehood.executor.tools import templates
from fumehood.executor.tools.imports import preloadable
from fumehood.executor.tools.tool import (
    Builtin,
    Command,
    FileFunction,
    JobInput,
    PickledFunction,
    PythonCode,
    Served,
)
from fumehood.profiles.copies import moved
from fumehood.profiles.interpreter import base_executable, module_command, package_folders
from fumehood.profiles.job import Job
from fumehood.profiles.profile import MIB, Limits, within, within_any
from fumehood.workspace.paths.spelling import real_path

_WORKER = "fumehood.executor.child.worker"
_BUILTINS = ("fumehood.executor.child.builtins", "fumehood.executor.child.arithmetic")
_OUR_CODE = package_folders("audit", "executor", "language", "workspace")
CELLS = tuple(package_folders(os.path.join("executor", "child", "python_cells.py")))
_HOLDER = tuple(package_folders(os.path.join("executor", "child", "terminal_jobs.py")))
TERMINAL_JOBS = (base_executable(), "-I", "-S", "-X", "utf8", *_HOLDER)
PRELOADED_TERMINAL = "fumehood.executor.child.preloaded_terminal"
_PYTHON = os.path.join("Scripts", "python.exe") if sys.platform == "win32" else "bin/python"
_FUNCTIONS = "fumehood.executor.child.functions"


def job_for(
    call: Call, host: HostPaths, limits: Limits, folder: str, **fields: Any
) -> tuple[Job, tuple[str, ...]]:
    """The job, with these further fields, and the code that it must be able to read.

    `folder` has the files that the job will find in the workspace.
    """
    if call.command:
        ours = tuple(_OUR_CODE) if call.command.module else ()
        return replace(call.command, **fields), ours or persistent_code(call)
    assert call.tool is not None
    code = [*_OUR_CODE]
    request: dict[str, Any] = {"arguments": call.proposal.arguments}
    seconds = call.arguments.get(call.tool.timeout_argument or "", math.inf)
    implementation = call.tool.implementation
    match implementation:
        case Command(template):
            program, *arguments = templates.render(template, call.arguments)
            job = Job((host.programs.get(program, program), *arguments), seconds=seconds, **fields)
            return job, persistent_code(call)
        case JobInput():
            return Job(TERMINAL_JOBS, seconds=seconds, **fields), persistent_code(call)
        case PythonCode(argument):
            request = {
                "code": call.arguments[argument],
                "folder": call.state.folder,
                "variables": call.state.variables,
                # JSON may need twelve bytes for one character.
                "longest": (limits.kept_output or MIB) // 16,
                "images": [IMAGE_ROOM, MAX_IMAGES],
            }
            python = (_python_for(call, host.workspace, folder), "-u", "-X", "utf8")
            job = Job(
                (*python, *CELLS, *(["resident"] if call.persistent else [])),
                json.dumps(request).encode(),
                wants_reply=True,
                reply_margin=IMAGE_ROOM,
                seconds=seconds,
                resident=call.persistent,
                **fields,
            )
            return job, persistent_code(call) or CELLS
        case Served():  # It starts no process, but is answered as a function is.
            return Job((call.tool.name,), wants_reply=True, **fields), ()
        case Builtin(method, imports, programs):
            resolved = {
                key: call.places[call.arguments[key]].location.relative
                for key in call.tool.paths
                if isinstance(call.arguments.get(key), str)
            }
            options = {
                "may_replace": call.replaces_file,
                "largest_reply": limits.kept_output,
                "temporary": temporary_name(call),
                "as_named": [*call.places],
                "programs": {name: host.programs.get(name) for name in programs},
            }
            request = {
                "builtin": method,
                "options": options,
                "arguments": call.arguments | resolved,
            }
            preload = (*_BUILTINS, *imports)
            return _worker_job(request, preload, fields, with_packages=bool(imports)), tuple(code)
        case FileFunction(file, name):
            code.append(real_path(file))
            request |= {"file": code[-1], "name": name}
            folders = [os.path.dirname(code[-1]), *sys.path]
        case PickledFunction(pickled):
            request["pickled"], folders = binascii.b2a_base64(pickled).decode(), sys.path
        case None:
            raise AssertionError("a tool without code is rejected before this point")
    # The host's import path, less what children write. The child sees only the granted parts.
    request["import_path"] = _trusted_folders(tuple(folders), host.untrusted)
    request["imports"] = implementation.imports
    preload = (_FUNCTIONS, *preloadable(implementation.imports))
    return _worker_job(request, preload, fields, with_packages=True), tuple(code)


@functools.lru_cache(maxsize=32)
def _trusted_folders(folders: tuple[str, ...], untrusted: tuple[str, ...]) -> list[str]:
    return [folder for folder in map(real_path, folders) if not within_any(folder, untrusted)]


def persistent_code(call: Call) -> tuple[str, ...]:
    """Every call in a persistent sandbox needs the same profile, so each may read this code."""
    return CELLS + _HOLDER if call.persistent else ()


def _python_for(call: Call, workspace: str, files: str) -> str:
    """Tools write these paths. They decide what runs in the sandbox, and never what it sees."""
    activated = os.path.normpath(call.state.variables.get("VIRTUAL_ENV") or os.sep)
    activated = moved(activated, files, workspace)
    own = [os.path.join(workspace, name) for name in (".venv", "venv")]
    for folder in [activated, *own] if within(activated, workspace) else own:
        python = os.path.join(folder, _PYTHON)
        if os.path.lexists(files + python.removeprefix(workspace)):
            return python
    return os.path.abspath(sys.executable)


def temporary_name(call: Call) -> str:
    """Under this name a built-in writes a file, before it swaps that in."""
    return f".fumehood-{call.result.call_id}"


def _worker_job(
    request: dict[str, Any], preload: Sequence[str], fields: dict[str, Any], *, with_packages: bool
) -> Job:
    command = module_command(_WORKER, with_packages=with_packages)
    stdin = json.dumps(request).encode()
    preload = (_WORKER, *preload)
    return Job(
        command,
        stdin,
        wants_reply=True,
        reply_margin=IMAGE_ROOM,
        module=_WORKER,
        preload=preload,
        stateless="builtin" in request,
        **fields,
    )
