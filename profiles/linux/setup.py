"""The part of a sandbox's set-up that both Linux backends build alike."""

import resource

from fumehood.profiles.profile import Limits
from fumehood.profiles.rlimits import Rlimit, file_and_cpu_rlimits


def rlimits(limits: Limits, tasks: int | None) -> list[Rlimit]:
    """`tasks` caps the user's processes and threads, where no cgroup does."""
    # 1, unlike 0, also stops a dump from being piped to a handler on the host.
    chosen = [(resource.RLIMIT_CORE, 1, 1), *file_and_cpu_rlimits(limits)]
    return [*chosen, (resource.RLIMIT_NPROC, tasks, tasks)] if tasks else chosen
