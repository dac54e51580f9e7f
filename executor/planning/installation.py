"""What a wrapped program must read of its own installation."""

import contextlib
import os
import shutil
from collections.abc import Mapping, Sequence

from fumehood.profiles.profile import outermost, within_any
from fumehood.profiles.programs import Programs, UntrustedLinkError, resolve


def installation(
    command: str, environment: Mapping[str, str], system: Sequence[str], untrusted: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """The paths to read, and the links that lead to them. A program that lies where tools can
    write, or behind a link there, gets neither."""
    found = shutil.which(command, path=environment.get("PATH"))
    programs = Programs(system, {**environment, "PATH": ""}, untrusted)
    usual = set(programs.read)
    with contextlib.suppress(UntrustedLinkError):
        real = found and resolve(os.path.abspath(found), untrusted)[0]
        if found and real and not within_any(real, untrusted):
            # This covers a single file, and a virtual environment with its Python.
            programs._add_program(os.path.abspath(found))
            # npm puts a package's dependencies, and so often its binary, beside the package.
            above, packages, _ = real.partition("/node_modules/")
            if packages:
                programs.read.add(f"{above}/node_modules")
    return outermost(path for path in programs.read if not within_any(path, usual)), programs.links
