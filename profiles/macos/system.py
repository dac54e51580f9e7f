"""The parts of a Mac that a child may read, so that ordinary programs start."""

import os
import sys
import sysconfig

# Never all of /System: the user's files are mounted again beneath it, at this path.
DATA_VOLUME = "/System/Volumes/Data"

_PROGRAMS = (
    "/bin",
    "/sbin",
    *(f"/usr/{name}" for name in ("bin", "lib", "libexec", "sbin", "share")),
    "/System/Library",
    "/Library/Apple",
    # The shared cache of system libraries, since macOS 13.
    "/System/Cryptexes",
    "/System/Volumes/Preboot/Cryptexes",
    # Where /bin/sh finds out which shell it is.
    "/var/select/sh",
    "/Library/Developer/CommandLineTools",
    "/Library/Frameworks/Python.framework",
    "/Library/Java",
    "/nix/store",
)
# /usr/bin/git and /usr/bin/python3 only pass the call on to the folder that these name.
_DEVELOPER_LINKS = ("/var/select/developer_dir", "/var/db/xcode_select_link")
# Not Homebrew's `var` or the rest of its `etc`, which hold databases and their passwords.
_HOMEBREW = tuple(
    f"{prefix}/{part}"
    for prefix in ("/opt/homebrew", "/usr/local")
    for part in ("Cellar", "bin", "etc/openssl@3/openssl.cnf", "lib", "opt", "sbin", "share")
)
_CONFIGURATION = (
    "/var/db/timezone",
    *(f"/etc/{name}" for name in ("group", "hosts", "localtime", "passwd", "protocols")),
    *(f"/etc/{name}" for name in ("services", "ssl/cert.pem", "ssl/openssl.cnf")),
    # For a login shell. `path_helper` reads the last four.
    *(f"/etc/{name}" for name in ("profile", "bashrc", "zshenv", "zprofile", "zshrc")),
    *(f"/etc/{name}" for name in ("paths", "paths.d", "manpaths", "manpaths.d")),
    "/etc/apache2/mime.types",  # Python's mimetypes raises if it sees this and cannot read it.
)


def system_paths() -> list[str]:
    paths = [*_PROGRAMS, *_DEVELOPER_LINKS, *_HOMEBREW, *_CONFIGURATION]
    for folder in map(os.path.realpath, _DEVELOPER_LINKS):
        # Xcode's tools load frameworks from all over its bundle.
        if folder.endswith(".app/Contents/Developer"):
            paths.append(folder.removesuffix("/Contents/Developer"))
    if sysconfig.get_config_var("PYTHONFRAMEWORK"):
        paths.append(sys.base_prefix)  # The real interpreter lies beside `bin`, not in it.
    return paths
