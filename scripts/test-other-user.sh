#!/bin/sh
# Runs the conformance tests as the other kind of user, since limits and mounts differ by user.
# Root runs them as `nobody`, and anyone else runs them as root through sudo.
set -eu
if [ "$(id -u)" = 0 ]; then
    # `nobody` may be unable to read the checkout and its Python, so the system's Python runs a copy.
    sh scripts/system-packages.sh /usr/bin/python3
    export TEST_PACKAGES="hypothesis pytest pytest-xdist uv"
    exec sh scripts/test-other-python.sh /usr/bin/python3 tests/conformance
fi
# Root must leave no file of its own in the checkout.
folder=$(mktemp -d)
trap 'sudo rm -rf "$folder"' EXIT
sudo env CI="${CI:-}" PATH="$PATH" PYTHONDONTWRITEBYTECODE=1 HYPOTHESIS_STORAGE_DIRECTORY="$folder" \
    .venv/bin/pytest -n auto -p no:cacheprovider tests/conformance
