#!/bin/sh
# Runs as root in the virtual machine of `test-kernels.sh`. The tests run as an ordinary user.
set -u
cd /srv/source
path=/opt/venv/bin:/usr/bin
login=PAMName=login
wrapper=
profile=/usr/share/apparmor/extra-profiles/bwrap-userns-restrict

# The first argument says how systemd starts the user's process. The rest go to pytest.
tests() {
    how=$1
    shift
    systemd-run --quiet --wait --pipe --collect --same-dir --uid=tester -E PATH="$path" -p "$how" \
        $wrapper /opt/venv/bin/python -P -m pytest -q -rf --tb=short -p no:cacheprovider --setup "$setup" "$@" </dev/null
}

limits() {
    tests "$@" tests/kernels tests/conformance/test_limits.py \
        -k "kernels or memory or hungry or process_limit or limiter"
}

login() {
    limits $login
}

service() {
    tests Delegate=yes tests/kernels
}

undelegated() {
    loginctl terminate-user tester 2>/dev/null
    systemctl stop "user@$(id -u tester).service"
    limits Delegate=no
}

limited() {
    systemctl start "user@$(id -u tester).service"
    tests MemoryMax=2G tests/kernels
}

apparmor() {
    cp $profile /etc/apparmor.d/ && apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict
    tests $login --plain tests/kernels tests/conformance/test_filesystem.py
    set -- $?
    apparmor_parser -R $profile && rm /etc/apparmor.d/bwrap-userns-restrict
    return "$1"
}

# Only Ubuntu's kernel has its rule. As there, bubblewrap can make namespaces and not set them up.
restricted() {
    echo 'abi <abi/4.0>, profile stock /usr/bin/bwrap flags=(attach_disconnected) {
        file, network, unix, signal, userns, capability sys_admin, }' >/run/stock
    apparmor_parser -r /run/stock
    tests $login tests/kernels
    set -- $?
    apparmor_parser -R /run/stock
    return "$1"
}

setuid() (
    chmod u+s /opt/old/usr/bin/bwrap
    path=/opt/old/usr/bin:$path
    tests $login tests/kernels
)

casefold() {
    mount /dev/vdb /mnt && install -d -o tester /mnt/folds && chattr +F /mnt/folds &&
        tests $login --basetemp /mnt/folds/tests tests/executor/test_spellings.py
}

nfs() {
    install -d -o tester /srv/exported /srv/nfs && systemctl start nfs-server &&
        exportfs -o rw,fsid=0,no_subtree_check 127.0.0.1:/srv/exported &&
        mount -t nfs4 127.0.0.1:/ /srv/nfs &&
        tests $login --basetemp /srv/nfs/tests tests/kernels
}

# As in a default container, and with Yama as Ubuntu sets it.
container() (
    wrapper="/opt/venv/bin/python -P scripts/without_namespaces.py"
    echo 1 >/proc/sys/kernel/yama/ptrace_scope
    tests Delegate=no -n 2 tests/kernels tests/landlock "$@" -k "not oldest"
    set -- $?
    echo 0 >/proc/sys/kernel/yama/ptrace_scope
    return "$1"
)

oldest() {
    container tests/conformance/test_probes.py tests/conformance/test_filesystem.py \
        tests/conformance/test_hiding.py tests/conformance/test_trusted_files.py
}

echo "Linux $(uname -r), $(systemctl --version | head -1), $(bwrap --version)"
chosen=$(cat /srv/chosen) failed=
all="login service undelegated limited apparmor restricted setuid casefold nfs container oldest"
for setup in ${chosen:-$all}; do
    case $setup:$(uname -r) in
    oldest:6.1.*) ;;
    oldest:* | *:6.1.*) continue ;;
    esac
    echo "== $setup"
    { $setup 2>&1 || touch "/run/failed-$setup"; } | cat
    [ ! -e "/run/failed-$setup" ] || failed="$failed $setup"
done
if [ -z "$failed" ]; then echo "Every set-up passed"; else echo "Failed:$failed"; fi
