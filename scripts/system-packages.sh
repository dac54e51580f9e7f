#!/bin/sh
# Installs bubblewrap and libseccomp on Linux where they are missing.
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

wanted=
has bwrap || wanted="bubblewrap"
if [ ! -e /usr/lib/libseccomp.so.2 ] &&
    ! PATH="$PATH:/sbin:/usr/sbin" ldconfig -p 2>/dev/null | grep -q 'libseccomp\.so\.2'; then
    if has apt-get || has zypper; then wanted="$wanted libseccomp2"; else wanted="$wanted libseccomp"; fi
fi
if [ $# -gt 0 ] && has apt-get && ! "$1" -c 'import ensurepip' 2>/dev/null; then
    wanted="$wanted $("$1" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')"
fi
[ -n "$wanted" ] || exit 0

if has apt-get; then install="apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get install -y -qq"
elif has dnf; then install="dnf install -y -q"
elif has pacman; then install="pacman -S --needed --noconfirm"
elif has zypper; then install="zypper --non-interactive install"
elif has apk; then install="apk add"
else
    echo "Install these with your package manager, then try again: $wanted" >&2
    exit 1
fi

sudo=$([ "$(id -u)" = 0 ] || echo sudo)
echo "Installing system packages${sudo:+ with sudo}: $wanted"
if ! $sudo sh -c "$install $wanted"; then
    echo "Have an administrator run this, then try again:  sh -c '$install $wanted'" >&2
    exit 1
fi
