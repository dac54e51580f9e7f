"""Gives one call its job and its profile: the planner's, with what is particular to that call."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fumehood.executor.call import Call
from fumehood.executor.recording.redaction import LOOKAHEAD
from fumehood.executor.running import git_calls
from fumehood.executor.running.cache import Cache
from fumehood.executor.running.guards import Guarded
from fumehood.executor.running.jobs import job_for, lasting_code
from fumehood.executor.running.networks import Networks
from fumehood.executor.running.npm_settings import with_npm_settings
from fumehood.executor.running.planner import Planner
from fumehood.profiles.backend import Backend
from fumehood.profiles.job import Job
from fumehood.profiles.network.access import CERTIFICATE_VARIABLES, Network
from fumehood.profiles.profile import Profile
from fumehood.workspace.paths import relative_to


class _Additions(NamedTuple):
    """All that a call adds to the planner's profile, beside the host's overrides."""

    is_persistent: bool
    is_lasting: bool
    cache: str | None
    network: Network | None
    copies_git_configs: bool
    on_terminal: bool


@dataclass(eq=False, repr=False)
class CallPlans:
    """Its methods raise SandboxError."""

    planner: Planner
    backend: Backend
    cache: Cache | None
    networks: Networks
    explain: bool
    # By the access and the code: the planner's profile, what was added, and the outcome.
    _latest: dict[object, tuple[Profile, object, Profile]] = field(default_factory=dict)

    def plan(self, call: Call) -> tuple[Job, Profile, Guarded]:
        job, code = job_for(
            call,
            self.planner.host,
            self.planner.limits,
            observe=self.explain,
            lookahead=LOOKAHEAD,
            cancel=call.cancel,
            ask_host=call.ask_host,
        )
        return job, *self._profile(call, job, code)

    def profile_now(self, call: Call, job: Job) -> Profile:
        """For a lasting sandbox, whose guards must follow the workspace."""
        return self._profile(call, job, lasting_code(call))[0]

    def _profile(self, call: Call, job: Job, code: tuple[str, ...]) -> tuple[Profile, Guarded]:
        appended = [place.location.real for place in call.places.values()]
        files = dict.fromkeys(appended if call.filesystem == "append" else ())
        base, guarded = self.planner.plan(call.filesystem, code=code, files=files)
        uses_git = call.persistent or (git_calls.runs_git(job) and not call.is_server)
        additions = _Additions(
            call.persistent,
            # A server runs for long too, so it needs the guards that are added as files appear.
            call.persistent or (call.is_server and self.backend.can_last),
            self.cache.made() if self.cache and call.uses_cache else None,
            self.networks.of(call) if self.backend.enforcement.level == "kernel" else None,
            uses_git and self.backend.can_mount,
            job.on_terminal,
        )
        # By identity: a changed git config makes a new profile that is equal to the old one.
        latest, key = self._latest.get((call.filesystem, code)), (additions, call.overrides)
        if not (latest and latest[0] is base and latest[1] == key):
            own = base.overridden(**call.overrides) if call.overrides else base
            self._latest[call.filesystem, code] = latest = base, key, self._with(own, additions)
        return latest[2], guarded

    def _with(self, profile: Profile, additions: _Additions) -> Profile:
        env, network = dict(profile.env), additions.network
        if not additions.on_terminal:
            # Nobody could type into an editor. This one accepts the message that git offers.
            env.setdefault("GIT_EDITOR", "true")
        if (
            additions.is_persistent
        ):  # Or a job's log would stay empty until Python's buffer is full.
            env.setdefault("PYTHONUNBUFFERED", "1")
        if network and network.authority:  # The gateway's file has the host's certificates too.
            env = {name: value for name, value in env.items() if name not in CERTIFICATE_VARIABLES}
        copies = git_calls.config_copies(profile, self.planner.host.read)
        profile = replace(
            profile,
            env=env,
            lasting=additions.is_lasting,
            cache=additions.cache,
            network=network,
            copies=dict(copies) if additions.copies_git_configs else {},
        )
        return with_npm_settings(profile)


def on_its_own(call: Call, job: Job, profile: Profile) -> tuple[Job, Profile] | None:
    """The call in a sandbox of its own, as staging needs. None if it would miss the lasting one."""
    if call.is_server:
        return None
    if not profile.lasting:
        return job, profile
    folder = relative_to(profile.workspace, call.state.folder or profile.workspace)
    if folder is None or call.origin == "host" or not git_calls.is_git_alone(job):
        return None
    env = call.state.applied_to(profile.env)
    return replace(job, folder=folder), replace(profile, lasting=False, env=env)
