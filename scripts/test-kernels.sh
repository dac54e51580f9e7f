#!/bin/sh
# Boots Debian 13 under QEMU, with no network device, and runs `kernel-setups.sh` in it.
# It boots twice: with its own Linux 6.12, and with Debian 12's Linux 6.1, which has Landlock ABI 2.
# Needs Debian 12 on x86-64. Arguments name the set-ups. The system is kept in .venv/kernels.
set -eu
if [ "$(id -u)" != 0 ]; then
    exec sudo sh "$0" "$@"
fi
cache=$PWD/.venv/kernels
root=$cache/root
packages=$root/opt/venv/lib/python3.13/site-packages

if ! command -v qemu-system-x86_64 >/dev/null || ! command -v mmdebstrap >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        qemu-system-x86 mmdebstrap debian-archive-keyring e2fsprogs >/dev/null
fi

if [ ! -e "$cache/built" ]; then
    echo "Building a Debian system in $root"
    rm -rf "$cache"
    mkdir -p "$cache"
    wanted=linux-image-amd64,systemd-sysv,udev,dbus-user-session,libpam-systemd,login,apparmor
    wanted=$wanted,apparmor-profiles,nfs-kernel-server,e2fsprogs,bubblewrap,python3-venv,git,curl
    mmdebstrap --quiet --variant=minbase --include="$wanted" trixie "$root"
    chroot "$root" useradd --create-home tester
    chroot "$root" python3 -m venv --without-pip /opt/venv
    # The set-ups that need these start them.
    chroot "$root" systemctl mask apparmor serial-getty@ttyS0 getty@tty1 2>/dev/null
    chroot "$root" systemctl disable nfs-server 2>/dev/null
    printf '127.0.0.1 localhost\n' >"$root/etc/hosts"
    # Newer releases of bubblewrap cannot be set-user-ID.
    old=$(apt-cache madison bubblewrap | awk '$3 ~ /^0\.8\.0/ { print $3; exit }')
    (cd "$cache" && apt-get -qq -o APT::Sandbox::User=root download "bubblewrap=$old")
    dpkg-deb -x "$cache"/bubblewrap*.deb "$root/opt/old"
    kernel=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image-6\.1\./ { print $2; exit }')
    (cd "$root/opt" && apt-get -qq -o APT::Sandbox::User=root download "$kernel")
    chroot "$root" sh -c 'dpkg -i /opt/linux-image*.deb && rm /opt/linux-image*.deb' >/dev/null 2>&1
    cat >"$root/etc/systemd/system/setups.service" <<'UNIT'
[Unit]
Requires=multi-user.target
After=multi-user.target
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
Type=oneshot
ExecStart=sh /srv/source/scripts/kernel-setups.sh
StandardOutput=file:/dev/ttyS0
UNIT
    touch "$cache/built"
fi

if ! cmp -s pyproject.toml "$cache/pyproject.toml"; then
    .venv/bin/uv pip install --quiet --system-certs --python .venv/bin/python --link-mode copy \
        --target "$packages" --python-version 3.13 -r pyproject.toml \
        pytest pytest-xdist hypothesis
    cp pyproject.toml "$cache/pyproject.toml"
fi

rm -rf "$root/srv/source" "$packages/fumehood"
mkdir "$root/srv/source"
git -c safe.directory="$PWD" ls-files -z --cached --others --exclude-standard |
    xargs -0 cp --parents -t "$root/srv/source"
cp -r "$root/srv/source" "$packages/fumehood"
printf '#!/opt/venv/bin/python\nfrom fumehood.cli.main import main\nraise SystemExit(main())\n' \
    >"$root/opt/venv/bin/fumehood"
chmod +x "$root/opt/venv/bin/fumehood"
chroot "$root" python3 -m compileall -qq /opt/venv/lib
echo "$*" >"$root/srv/chosen"

run=$(mktemp -d)
trap 'rm -rf "$run"' EXIT
mke2fs -q -t ext4 -d "$root" "$run/root.ext4" 6G >/dev/null
mke2fs -q -t ext4 -O casefold "$run/casefold.ext4" 1G >/dev/null
# Emulated, so that it runs where there is no KVM. Emulation makes the mitigations very slow.
options="root=/dev/vda rw console=ttyS0 quiet loglevel=1 panic=-1 mitigations=off"
boot() {
    qemu-system-x86_64 -accel tcg -cpu Nehalem -smp 2 -m 4G -nic none -display none -no-reboot \
        -serial stdio -kernel "$root"/boot/vmlinuz-"$1".* -initrd "$root"/boot/initrd.img-"$1".* \
        -drive "file=$run/root.ext4,format=raw,if=virtio,cache=unsafe,snapshot=on" \
        -drive "file=$run/casefold.ext4,format=raw,if=virtio,cache=unsafe" \
        -append "$options systemd.unit=setups.service" \
        </dev/null | tee "$run/output"
    grep -q "^Every set-up passed" "$run/output"
}
[ "$*" = oldest ] || boot 6.12
case " ${*:-oldest} " in *" oldest "*) boot 6.1 ;; esac
