#!/bin/sh
# Runs the tests on an installed copy, with another Python. Root runs them as `nobody`, since limits
# and mounts differ by user. The first argument says which Python, and the rest go to pytest:
#   newest      conda-forge's newest, fetched by micromamba
#   3.12        that version from conda-forge
#   standalone  a python-build-standalone build, fetched by uv; it is built with old C headers
#   a path      that interpreter
# AGAIN_WITHOUT_NAMESPACES runs the tests a second time, as in a default container.
# TEST_PACKAGES may name the few packages that the chosen tests need, in place of the `dev` extra.
set -eu
which=$1
shift
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
mkdir "$folder/source" "$folder/home"
git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$folder/source"
case $which in
newest | 3.*)
    package=python
    [ "$which" = newest ] || package=python=$which
    # Copies, not links into the caches, because they change their owner below.
    micromamba create -y -q --always-copy -p "$folder/python" -c conda-forge "$package" >/dev/null
    python=$folder/python/bin/python ;;
standalone)
    .venv/bin/uv python install --quiet --system-certs --no-bin -i "$folder/python" 3.12
    python=$(ls "$folder"/python/*/bin/python3 | head -n 1) ;;
*) python=$which ;;
esac
"$python" -m venv --without-pip "$folder/venv"
extra='[dev]'
[ -z "${TEST_PACKAGES:-}" ] || extra=
# A child cannot write Python's cache, and would compile its modules on every call.
.venv/bin/uv pip install --quiet --system-certs --link-mode copy --compile-bytecode \
    --python "$folder/venv" "$folder/source$extra" ${TEST_PACKAGES:-}
cd "$folder/source"

user= path=$PATH
if [ "$(id -u)" = 0 ]; then
    chown -R nobody "$folder"
    user="setpriv --reuid=nobody --regid=$(id -g nobody) --clear-groups"
    # Root's own tools stay out of PATH where `nobody` could not run them.
    path=$(echo "$PATH" | tr : '\n' | grep -v "^$HOME/" | paste -sd :)
fi
tests() {
    $user env -i CI="${CI:-}" HOME="$folder/home" PATH="$path" $wrapper "$folder/venv/bin/pytest" \
        -n "${PYTEST_XDIST_AUTO_NUM_WORKERS:-auto}" --basetemp "$folder/tmp" "$@"
}
wrapper=
tests "$@"
if [ -n "${AGAIN_WITHOUT_NAMESPACES:-}" ]; then
    wrapper="$folder/venv/bin/python -P scripts/without_namespaces.py"
    tests -m "not bubblewrap" "$@"
fi
