#!/bin/sh
# Installs bubblewrap and libseccomp on Linux where they are missing. It asks for no password just
# for bubblewrap where the kernel has Landlock, which can stand in for it.
# Given a Python, it also checks its version, and installs the part of venv that Debian ships apart.
set -eu

has() { command -v "$1" >/dev/null 2>&1; }

if [ $# -gt 0 ] && ! "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "fumehood needs Python 3.11 or later. Run:" >&2
    if has apt-get; then
        echo "  sudo apt-get install python3.11-venv && make demo PYTHON=python3.11" >&2
    elif has dnf; then
        echo "  sudo dnf install python3.11 && make demo PYTHON=python3.11" >&2
    else
        echo "  brew install python@3.13 && make demo PYTHON=python3.13" >&2
    fi
    exit 1
fi
[ "$(uname -s)" = Linux ] || exit 0

# The backend's own test, which needs nothing installed: Landlock's version, and a list of children.
has_landlock() {
    [ -e /proc/thread-self/children ] && "$1" -c 'import ctypes, sys
sys.exit(ctypes.CDLL(None).syscall(*map(ctypes.c_long, (444, 0, 0, 1))) < 2)' 2>/dev/null
}

python=${1:-.venv/bin/python}
wanted= optional=
if ! has bwrap; then
    if has_landlock "$python"; then optional=bubblewrap; else wanted=bubblewrap; fi
fi
if [ ! -e /usr/lib/libseccomp.so.2 ] &&
    ! PATH="$PATH:/sbin:/usr/sbin" ldconfig -p 2>/dev/null | grep -q 'libseccomp\.so\.2'; then
    if has apt-get || has zypper; then wanted="$wanted libseccomp2"; else wanted="$wanted libseccomp"; fi
fi
if [ $# -gt 0 ] && has apt-get && ! "$1" -c 'import ensurepip' 2>/dev/null; then
    wanted="$wanted $("$1" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')"
fi
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
if [ -z "$wanted" ]; then
    [ -n "$optional" ] || exit 0
    sudo=${sudo:+sudo -n}
    $sudo true 2>/dev/null || exit 0
fi

if has apt-get; then install="apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get install -y -qq"
elif has dnf; then install="dnf install -y -q"
elif has pacman; then install="pacman -S --needed --noconfirm"
elif has zypper; then install="zypper --non-interactive install"
elif has apk; then install="apk add"
elif [ -z "$wanted" ]; then exit 0
else
    echo "Install these with your package manager, then try again: $wanted" >&2
    exit 1
fi

echo "Installing system packages${sudo:+ with sudo}:" $optional $wanted
$sudo sh -c "$install $optional $wanted" && exit 0
if [ -z "$wanted" ]; then
    echo "bubblewrap was not installed, so the sandbox will use Landlock." >&2
else
    echo "Have an administrator run this, then try again:  sh -c '$install $wanted'" >&2
    exit 1
fi
