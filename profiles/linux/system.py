"""The parts of a Linux system that a child sees, and the stand-ins for the rest."""

import glob
import os

from fumehood.profiles.linux.inside.sockets import RESOLVER
from fumehood.profiles.profile import Profile

HOME = "/run/home"
CACHE = f"{HOME}/.cache"
SCRIPTS = "/run/scripts"
CERTIFICATES = "/run/certificates.pem"
SCRATCH = ("/tmp", "/dev/shm", HOME)
# Programs that keep a server's files expect this folder to last.
PERSISTENT_SCRATCH = "/var/tmp"
USER = "sandbox"

_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/gnu/store")
# Never all of /etc: a child started by root could read shadow files and service keys.
_CONFIGURATION = (
    "alternatives",
    "chromium*",
    "crypto-policies",
    "debian_version",
    "fonts",
    "java*",
    "ld.so.cache",
    "localtime",
    "manpath.config",
    "maven/logging",
    "maven/m2.conf",
    "mime.types",
    "os-release",
    "pki/ca-trust",
    "protocols",
    "python3*",
    "services",
    "ssl/certs",
    "ssl/openssl.cnf",
    "terminfo",
)


def system_paths() -> list[str]:
    found = (path for name in _CONFIGURATION for path in glob.glob(f"/etc/{name}"))
    return [*_PROGRAMS, *found]


def stand_in_files(profile: Profile) -> dict[str, str]:
    """Enough of /etc for `id` and `localhost`, with none of the host's users or hosts."""
    uid, gid = os.getuid(), os.getgid()
    files = {
        "/etc/passwd": f"{USER}:x:{uid}:{gid}:{USER}:{HOME}:/bin/sh\n",
        "/etc/group": f"{USER}:x:{gid}:\n",
        "/etc/hosts": "127.0.0.1 localhost fumehood\n::1 localhost\n",
        "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    }
    if profile.network:
        files["/etc/hosts"] = "127.0.0.1 localhost fumehood\n"  # The kernel may have no IPv6.
        files["/etc/nsswitch.conf"] = "passwd: files\ngroup: files\nhosts: files dns\n"
        files["/etc/resolv.conf"] = f"nameserver {RESOLVER}\n"
        if profile.network.certificates:
            files[CERTIFICATES] = profile.network.certificates
    return files | {f"{SCRIPTS}/{name}": text for name, text in profile.scripts.items()}


def private_proc_files() -> list[str]:
    """Files in a fresh /proc that still describe the host: its keys and, to root, its memory."""
    names = ["keys"]
    if os.getuid() == 0:
        names += ["kpagecgroup", "kpagecount", "kpageflags", "timer_list", "vmallocinfo"]
    return [f"/proc/{name}" for name in names if os.path.exists(f"/proc/{name}")]
