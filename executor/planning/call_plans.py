"""Gives one call its job and its profile: the planner's, with what is particular to that call."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from fumehood.executor.call import Call
from fumehood.executor.planning import git_calls
from fumehood.executor.planning.cache import Cache
from fumehood.executor.planning.guard_finder import Guarded
from fumehood.executor.planning.jobs import job_for
from fumehood.executor.planning.networks import Networks
from fumehood.executor.planning.npm_settings import with_npm_settings
from fumehood.executor.planning.planner import Planner
from fumehood.executor.planning.sockets import with_sockets
from fumehood.executor.recording.redaction import LOOKAHEAD
from fumehood.profiles.backend import Backend
from fumehood.profiles.job import Job
from fumehood.profiles.network.access import CERTIFICATE_VARIABLES
from fumehood.profiles.profile import Profile

if TYPE_CHECKING:
    from fumehood.executor.images.roots import Root
    from fumehood.profiles.linux.bubblewrap.root_server import Overlay


class Plan(NamedTuple):
    job: Job
    profile: Profile
    guarded: Guarded


@dataclass(eq=False, repr=False)
class CallPlans:
    """Plans calls. Each method raises SandboxError if the workspace cannot be guarded."""

    planner: Planner
    backend: Backend
    cache: Cache | None
    networks: Networks
    explain: bool
    tracing: bool = False
    published: tuple[int, ...] = ()
    root: "Root | None" = None

    def plan(self, call: Call, folder: str, overlay: "Overlay | None" = None) -> Plan:
        """`folder` has the files that the call will find in the workspace.

        `overlay` is the mount of the root, for a call that runs in the image.
        """
        job, code = job_for(
            call,
            self.planner.host,
            self.planner.limits,
            folder,
            observe=self.explain,
            lookahead=LOOKAHEAD,
            cancel=call.cancel,
            ask_host=call.ask_host,
        )
        appended = [place.location.real for place in call.places.values()]
        files = dict.fromkeys(appended if call.filesystem == "append" else ())
        profile, guarded = self.planner.plan(call.filesystem, code=code, files=files)
        if call.overrides:
            profile = profile.overridden(**call.overrides)
        if self.root and overlay:
            from fumehood.executor.planning.in_image import job_in_image, profile_in_image

            job = job_in_image(call, job, self.root, self.planner.host, folder)
            profile = profile_in_image(call, profile, self.planner, self.root, overlay)
        profile = with_sockets(profile, self.planner.host, call)
        network = self.networks.of(call) if self.backend.enforcement.level == "kernel" else None
        env = dict(profile.env)
        if job.stdio != "terminal":
            # Nobody could type into an editor. This one accepts the message that git offers.
            env.setdefault("GIT_EDITOR", "true")
        if call.persistent:
            # Otherwise a background job's log would stay empty until Python's buffer is full.
            env.setdefault("PYTHONUNBUFFERED", "1")
        if network and network.authority:  # The gateway's file has the host's certificates too.
            env = {name: value for name, value in env.items() if name not in CERTIFICATE_VARIABLES}
        may_run_git = not (call.is_builtin or call.is_server)
        copies = git_calls.config_copies(profile, self.planner.host.read) if may_run_git else ()
        profile = replace(
            profile,
            env=env,
            # A server runs for long too, so it must be watched between calls.
            persistent=call.persistent or call.is_server,
            cache=self.cache.made() if self.cache and call.uses_cache else None,
            network=network,
            tracing=self.tracing and call.persistent,
            copies=dict(copies),
            published=self.published if call.persistent or call.is_server else (),
        )
        return Plan(job, with_npm_settings(profile), guarded)
