#!/bin/sh
# Runs the conformance tests as the other kind of user, since limits and mounts differ by user.
# Root runs them as `nobody`, and anyone else runs them as root through sudo. The ordinary user
# runs them again with namespaces refused, which holds the Landlock backend to the same tests.
set -eu
if [ "$(id -u)" = 0 ]; then
    # `nobody` may be unable to read the checkout and its Python, so the system's Python runs a copy.
    sh scripts/system-packages.sh /usr/bin/python3
    export TEST_PACKAGES="hypothesis pytest pytest-xdist uv" AGAIN_WITHOUT_NAMESPACES=1
    exec sh scripts/test-other-python.sh /usr/bin/python3 tests/conformance
fi
# Root must leave no file of its own in the checkout.
folder=$(mktemp -d)
trap 'sudo rm -rf "$folder"' EXIT
sudo env CI="${CI:-}" PATH="$PATH" PYTHONDONTWRITEBYTECODE=1 HYPOTHESIS_STORAGE_DIRECTORY="$folder" \
    .venv/bin/pytest -n auto -p no:cacheprovider tests/conformance
.venv/bin/python -P scripts/without_namespaces.py \
    .venv/bin/pytest -n auto -m "not bubblewrap" tests/conformance
