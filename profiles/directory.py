"""Directory-only mode on Linux and macOS: a working folder, a clean environment and limits.

Nothing confines the child. It can reach the network, and every file that the user can.
"""

from dataclasses import replace

from fumehood.profiles.backend import Backend
from fumehood.profiles.job import Enforcement, Job
from fumehood.profiles.profile import Profile
from fumehood.profiles.sandbox import Sandbox
from fumehood.profiles.session import SessionSandbox


class Directory(Backend):
    enforcement = Enforcement("directory", "directory-only")

    def system_paths(self) -> list[str]:
        """Nothing needs granting. Naming these spares a search through their programs."""
        return ["/usr", "/bin", "/sbin"]

    def describe(self, profile: Profile) -> str:
        granted = profile.access(profile.workspace) != "none"
        return "\n".join(
            [
                "directory-only: the network and files outside the workspace are not blocked,",
                "and hidden, protected and read-only paths are not enforced",
                f"working folder: {profile.workspace if granted else 'an empty private folder'}",
                "HOME, TMPDIR: private folders, removed after the call",
                f"other variables: {' '.join(sorted({'PWD', 'USER', *profile.env}))}",
                "rlimits: core dumps, file size, and CPU time if it is limited",
                "best effort: time, memory, processes, scratch space, killing the process tree",
            ]
        )

    def open(self, profile: Profile, job: Job) -> Sandbox:
        sandbox = SessionSandbox(profile, replace(self.enforcement, layers=["working-folder"]))
        sandbox.launch(job)
        return sandbox
