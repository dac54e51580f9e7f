"""A sandbox whose root is an image. It gets the mounts that bubblewrap would make for its profile.

The supervisor names the workspace by the host's path, and a tool by the image's `workdir`. This
module translates both ways.
"""

import contextlib
import os
import shlex
from dataclasses import replace

from fumehood.profiles import forks
from fumehood.profiles.copies import moved
from fumehood.profiles.inside import channel
from fumehood.profiles.inside.messages import HomeMessage
from fumehood.profiles.job import Enforcement, Job, Limit, Outcome, SandboxError
from fumehood.profiles.linux import seccomp, system
from fumehood.profiles.linux.bubblewrap.arguments import (
    BwrapFeatures,
    mounted_host_paths,
    ordered_mounts,
    scratch_size,
)
from fumehood.profiles.linux.bubblewrap.root_server import Overlay
from fumehood.profiles.linux.bubblewrap.sandbox import BubblewrapSandbox
from fumehood.profiles.linux.bubblewrap.setup import build_home, build_setup
from fumehood.profiles.linux.cgroup import Cgroup
from fumehood.profiles.linux.inside.messages import ImageSetup
from fumehood.profiles.linux.mounted import Mounted
from fumehood.profiles.process import Process
from fumehood.profiles.profile import Profile, within_any

_APT_SETTINGS, _GIT_SETTINGS = "/run/apt.conf", "/run/git.conf"
_REFUSED = "the kernel refused the sandbox its namespaces; close some forks, and try again"
# The image keeps its own users and hosts.
_IMAGES_OWN = ("/etc/passwd", "/etc/group", "/etc/hosts", "/etc/nsswitch.conf")


class ImageSandbox(BubblewrapSandbox):
    def __init__(self, profile: Profile, enforcement: Enforcement, cgroup: Cgroup | None) -> None:
        super().__init__(profile, enforcement, cgroup, preloads=True)
        assert profile.root is not None
        self._root = profile.root
        self._overlay: Overlay = profile.root.overlay
        self._has_users = self._root.is_private and self._overlay.server.has_users
        is_shared = self._has_users and profile.workspace in profile.write
        files = profile.stand_ins.get(profile.workspace, profile.workspace)
        self._others_files = files if is_shared else None
        self._disk_breaches = 0

    def launch(self, job: Job, landlock_abi: int) -> None:
        """Raises SandboxError, and is then closed."""
        profile, cgroups = self._profile, self.cgroup.descriptors if self.cgroup else []
        if profile.persistent:
            self.mounted = Mounted(mounted_host_paths(profile))
        with self.starting(job.cancel), contextlib.ExitStack() as opened:
            line = self._overlay.new_sandbox()
            opened.callback(forks.close, line, self.far_end)
            setup = self._setup(job, landlock_abi)
            try:
                channel.send(line, setup, [self.far_end.fileno(), *cgroups])
            except OSError:
                raise SandboxError(_REFUSED) from None

    def start(self, profile: Profile, job: Job) -> Process:
        process = super().start(profile, job)
        process.amend = self._in_hosts_terms
        return process

    def environment(self, profile: Profile) -> dict[str, str]:
        """Without a HOME here, a tool gets its user's home in the image."""
        env = {"PWD": self._root.workdir}
        if profile.home or not self._root.is_writable:
            env["HOME"] = system.HOME
        if not self._has_users:
            env["APT_CONFIG"] = _APT_SETTINGS
        if profile.home_files:
            env["GIT_CONFIG_SYSTEM"] = _GIT_SETTINGS
        network = profile.network.variables(system.CERTIFICATES) if profile.network else {}
        return {**env, **profile.env, **network}

    def home_message(self, profile: Profile) -> HomeMessage:
        copies = {self._inside(path): text for path, text in profile.copies.items()}
        return build_home(replace(profile, copies=copies))

    def breaches(self) -> dict[Limit, int]:
        if self._root.is_writable and self.is_open:
            self._disk_breaches = self._overlay.breaches(self._others_files)
        return {**super().breaches(), "disk": self._disk_breaches}

    def keep_limits(self) -> None:
        super().keep_limits()
        before = self._disk_breaches
        if self.breaches()["disk"] > before:
            self.close("what ran in it passed the limit on what tools may add (sandbox.disk)")

    def is_asleep(self) -> bool:
        """The count of a writable root may lag behind its jobs, so it goes on while they exist."""
        return super().is_asleep() and (self.is_idle or not self._root.is_writable)

    def _inside(self, path: str) -> str:
        return moved(path, self._profile.workspace, self._root.workdir)

    def _in_hosts_terms(self, outcome: Outcome) -> Outcome:
        def outside(path: str) -> str:
            return moved(path, self._root.workdir, self._profile.workspace)

        return replace(
            outcome,
            unguarded=outcome.unguarded and outside(outcome.unguarded),
            copies={outside(path): content for path, content in outcome.copies.items()},
        )

    def _setup(self, job: Job, landlock_abi: int) -> ImageSetup:
        profile, root, inside = self._profile, self._root, self._inside
        usual = build_setup(profile, job, False, bool(self.cgroup), landlock_abi)
        denylist = seccomp.denylist_in_image(profile.tracing, root.is_private, self._has_users)
        usual |= {
            "workspace": root.workdir,
            "home_contents": self.home_message(profile),
            "pinned_links": [*map(inside, usual["pinned_links"])],
            "mounted": [(inside(path), inode) for path, inode in usual["mounted"]],
            "writable": ["/"] if root.is_writable else [*map(inside, usual["writable"])],
            "denylist": denylist,
        }
        return {
            **usual,
            "root": self._overlay.path,
            "is_writable": root.is_writable,
            "has_users": self._has_users,
            "files": {path: os.fsencode(text) for path, text in self._files().items()},
            "mounts": _image_mounts(profile),
            "pivot_call": seccomp.call_number("pivot_root"),
        }

    def _files(self) -> dict[str, str]:
        usual = system.stand_in_files(self._profile)
        files = {path: text for path, text in usual.items() if path not in _IMAGES_OWN}
        if not self._has_users:  # Otherwise apt would change user to download.
            files[_APT_SETTINGS] = 'APT::Sandbox::User "root";\n'
        if self._profile.home_files:
            folder = f"{system.HOME}/.config/git"
            files[_GIT_SETTINGS] = (
                f"[include]\npath = {folder}/config\npath = /etc/gitconfig\n"
                f"[core]\nexcludesFile = {folder}/ignore\n"
            )
        return files


def described_image(profile: Profile) -> str:
    lines = (shlex.join(mount[:3]) for mount in _image_mounts(profile))
    return "\n  ".join(["the image at /, under an overlay, with its own /dev and /proc", *lines])


def _image_mounts(profile: Profile) -> list[tuple[str, str, str, bool]]:
    """As `ImageSetup` has them."""
    assert profile.root is not None
    workspace, workdir = profile.workspace, profile.root.workdir
    # The workspace may lie in a grant or in scratch space, which must not cover its new place.
    mounts = sorted(
        ordered_mounts(profile, BwrapFeatures((), False, {})),
        key=lambda mount: moved(mount.path, workspace, workdir).split("/"),
    )
    listed = []
    for mount in mounts:
        *words, target = mount.arguments
        if words[-1] != "--tmpfs":
            kind, source = words
        else:
            # Every user of the image may need /dev/shm.
            mode = "0" if "0000" in words else "755" if mount.sealed else "1777"
            kind, source = "--tmpfs", f"mode=0{mode},size={scratch_size(profile)}"
        listed.append((kind, source, moved(target, workspace, workdir), mount.sealed))
    # A grant above the workspace would show it a second time, and there without its guards.
    above = (path for path in (*profile.read, *profile.write) if path != workspace)
    if workspace != workdir and within_any(workspace, above):
        listed.append(("--tmpfs", "mode=0755", workspace, True))
    return listed
