#!/bin/sh
# Runs the portable tests and the demo on a Windows CPython under Wine. Arguments go to pytest.
# Needs Debian or Ubuntu on x86-64, and micromamba. All it builds is kept in .venv/windows.
set -eu
cache=$PWD/.venv/windows
python=$cache/python
packages=$python/Lib/site-packages
export WINEPREFIX="$cache/prefix" WINEDEBUG=-all
# No offer to install Mono or Gecko, and no entries in the desktop's menus.
export WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe="

has() { command -v "$1" >/dev/null 2>&1; }

if ! has wine || ! has x86_64-w64-mingw32-ld; then
    wanted="wine wine64 binutils-mingw-w64-x86-64"
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    echo "Installing system packages${sudo:+ with sudo}: $wanted"
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 $wanted >/dev/null
fi

if [ ! -e "$python/python.exe" ]; then
    if ! has micromamba; then
        echo "Install micromamba, which fetches the Windows Python from conda-forge" >&2
        exit 1
    fi
    echo "Installing a Windows Python from conda-forge into $python"
    micromamba create -y -q -p "$python" -c conda-forge --platform win-64 python=3.11 >/dev/null
fi

if ! cmp -s pyproject.toml "$cache/pyproject.toml"; then
    echo "Installing the Windows builds of the dependencies"
    .venv/bin/uv pip install --quiet --system-certs --python .venv/bin/python --target "$packages" \
        --python-platform x86_64-pc-windows-msvc --python-version 3.11 \
        -r pyproject.toml pytest pytest-xdist hypothesis bashlex plotly
    # The checkout itself stands as the `fumehood` package.
    ln -sfn ../../../../.. "$packages/fumehood"
    cp pyproject.toml "$cache/pyproject.toml"
fi

# Wheels written in Rust import one function from a library that Wine 8 lacks.
if [ ! -e "$python/bcryptprimitives.dll" ]; then
    printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$cache/random.def"
    x86_64-w64-mingw32-as -o "$cache/empty.o" /dev/null
    x86_64-w64-mingw32-ld --shared -e 0 -o "$python/bcryptprimitives.dll" \
        "$cache/empty.o" "$cache/random.def"
fi

if [ ! -e "$WINEPREFIX/system.reg" ]; then
    echo "Making a Wine prefix in $WINEPREFIX"
    wine winecfg -v win10 </dev/null >/dev/null 2>&1
    wineserver --wait
fi

# Wine can strand a process whose job was ended while it started. Only ours carry this mark.
mark="FUMEHOOD_WINE_RUN=$cache:$$"
end_stranded() {
    wineserver --kill || true
    for file in $(grep -lsxzF "$mark" /proc/[0-9]*/environ); do
        kill -KILL "$(basename "$(dirname "$file")")" 2>/dev/null || true
    done
}
trap end_stranded EXIT

# Python under Wine needs pipes for its standard streams, and a pipeline hides its exit status.
# A stranded process keeps the pipe open, so the reader stops at a last line instead.
windows_python() {
    echo 1 >"$cache/status"
    {
        : | env "$mark" wine "$python/python.exe" -P "$@" 2>&1 && echo 0 >"$cache/status"
        printf '\nend-of-wine-output\n'
    } | sed -u '/^end-of-wine-output$/Q'
    return "$(cat "$cache/status")"
}

windows_python -m pytest -n auto -p no:cacheprovider "$@"
[ $# -gt 0 ] || windows_python -m fumehood demo
