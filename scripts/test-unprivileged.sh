#!/bin/sh
# For root: runs the tests as `nobody`, on an installed copy, since limits and mounts differ by user.
set -eu
python=/usr/bin/python3
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
mkdir "$folder/source" "$folder/home"
git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$folder/source"
sh scripts/system-packages.sh "$python"
"$python" -m venv "$folder/venv"
"$folder/venv/bin/pip" install --quiet --disable-pip-version-check "$folder/source[dev]"
chown -R nobody "$folder"
cd "$folder/source"
# Root's own tools stay out of PATH where `nobody` could not run them.
path=$(echo "$PATH" | tr : '\n' | grep -v "^$HOME/" | paste -sd :)
setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups \
    env -i CI="${CI:-}" HOME="$folder/home" PATH="$path" \
    "$folder/venv/bin/pytest" -n auto --basetemp "$folder/tmp" "$@"
