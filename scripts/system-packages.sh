#!/bin/sh
# Installs bubblewrap and libseccomp on Linux where they are missing.
# Given a Python, it also installs the part of venv that Debian ships separately.
set -eu
[ "$(uname -s)" = Linux ] || exit 0

has() { command -v "$1" >/dev/null 2>&1; }

wanted=
has bwrap || wanted="bubblewrap"
if ! PATH="$PATH:/sbin:/usr/sbin" ldconfig -p 2>/dev/null | grep -q 'libseccomp\.so\.2'; then
    if has apt-get || has zypper; then wanted="$wanted libseccomp2"; else wanted="$wanted libseccomp"; fi
fi
if [ $# -gt 0 ] && has apt-get && ! "$1" -c 'import ensurepip' 2>/dev/null; then
    wanted="$wanted python3-venv"
fi
[ -n "$wanted" ] || exit 0

if has apt-get; then install="apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get install -y -qq"
elif has dnf; then install="dnf install -y -q"
elif has pacman; then install="pacman -S --needed --noconfirm"
elif has zypper; then install="zypper --non-interactive install"
else
    echo "Install these with your package manager, then try again: $wanted" >&2
    exit 1
fi

if [ "$(id -u)" = 0 ]; then
    echo "Installing system packages: $wanted"
    sh -c "$install $wanted"
else
    echo "Installing system packages with sudo: $wanted"
    sudo sh -c "$install $wanted"
fi
