#!/bin/sh
# Runs the tests on an installed copy, with conda-forge's newest Python. Arguments go to pytest.
# Root runs them as `nobody`, since limits and mounts differ by user.
set -eu
if ! command -v micromamba >/dev/null; then
    echo "Install micromamba, which fetches the newest Python from conda-forge" >&2
    exit 1
fi
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
mkdir "$folder/source" "$folder/home"
git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$folder/source"
# Copies, not links into the caches, because they change their owner below.
micromamba create -y -q --always-copy -p "$folder/python" -c conda-forge python >/dev/null
"$folder/python/bin/python" -m venv --without-pip "$folder/venv"
.venv/bin/uv pip install --quiet --system-certs --link-mode copy --python "$folder/venv" \
    "$folder/source[dev]"
cd "$folder/source"
# A child cannot write Python's cache, and would compile its modules on every call.
"$folder/venv/bin/python" -m compileall -q "$folder"/venv/lib/*/site-packages/fumehood

user= path=$PATH
if [ "$(id -u)" = 0 ]; then
    chown -R nobody "$folder"
    user="setpriv --reuid=nobody --regid=$(id -g nobody) --clear-groups"
    # Root's own tools stay out of PATH where `nobody` could not run them.
    path=$(echo "$PATH" | tr : '\n' | grep -v "^$HOME/" | paste -sd :)
fi
$user env -i CI="${CI:-}" HOME="$folder/home" PATH="$path" "$folder/venv/bin/pytest" \
    -n "${PYTEST_XDIST_AUTO_NUM_WORKERS:-auto}" --basetemp "$folder/tmp" "$@"
