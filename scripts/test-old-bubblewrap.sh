#!/bin/sh
# Runs the conformance tests against Debian 12's bubblewrap 0.8.0, unpacked without installing it.
set -eu
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
version=$(apt-cache madison bubblewrap | awk '$3 ~ /^0\.8\.0/ { print $3; exit }')
if [ -z "$version" ]; then
    echo "apt offers no bubblewrap 0.8.0 here: this needs Debian 12 and \`apt-get update\`" >&2
    exit 1
fi
(cd "$folder" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "bubblewrap=$version")
dpkg-deb -x "$folder"/*.deb "$folder/old"
export PATH="$folder/old/usr/bin:$PATH"
bwrap --version | grep -F 0.8.0
.venv/bin/pytest -n auto --plain tests/conformance
.venv/bin/pytest -n auto tests/conformance/test_probes.py tests/profiles/test_fork_server.py \
    tests/persistent
