"""Another platform's backend: its profile can be read here, and nothing can run under it."""

import sys

from fumehood.profiles.backend import Backend
from fumehood.profiles.job import Enforcement, Job, SandboxError
from fumehood.profiles.linux import system as linux
from fumehood.profiles.linux.bubblewrap.arguments import (
    BwrapFeatures,
    bubblewrap_arguments,
    described,
)
from fumehood.profiles.linux.landlock import rules as landlock
from fumehood.profiles.macos import rules
from fumehood.profiles.macos import system as macos
from fumehood.profiles.profile import Profile
from fumehood.profiles.sandbox import Sandbox

_HOMES = {"bubblewrap": "Linux or WSL2", "landlock": "Linux", "seatbelt": "macOS"}


class Foreign(Backend):
    enforcement = Enforcement("none", "kernel")

    def __init__(self, name: str) -> None:
        self._name = name
        self._reason = f"the {name} backend runs on {_HOMES[name]}, and this is {sys.platform}"

    def system_paths(self) -> list[str]:
        return macos.system_paths() if self._name == "seatbelt" else linux.system_paths()

    def describe(self, profile: Profile) -> str:
        if self._name == "seatbelt":
            return rules.describe(profile)
        if self._name == "landlock":
            return landlock.described(landlock.landlock_rules(profile))
        features = BwrapFeatures(flags={"--disable-userns", "--size"}, is_root=False, files={})
        return described(bubblewrap_arguments(profile, features))

    def open(self, profile: Profile, job: Job) -> Sandbox:
        raise SandboxError(self._reason)
