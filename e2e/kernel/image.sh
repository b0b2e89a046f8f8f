#!/usr/bin/env bash
# Builds the guests' kernel, initrd and disk in FOLDER, unless this very script has built them. Needs root and mmdebstrap.
#
#   image.sh FOLDER
set -euo pipefail
dir=${1:?name a folder}
cmp -s "$0" "$dir/built-by" && exit
root=$dir/root
rm -rf "$root" "$dir/built-by"
mkdir -p "$dir"

sources=/etc/apt/sources.list.d/debian.sources
[[ -e $sources ]] || sources=/etc/apt/sources.list
packages=(systemd systemd-sysv udev dbus kmod linux-image-amd64 iproute2 procps curl python3
	nfs-kernel-server rdma-core ibverbs-providers perftest iperf3 munge slurmctld slurmd slurm-client)
# The initrd needs only to find the disk, and a small one is quick to unpack under emulation.
mmdebstrap --variant=apt --include="${packages[*]}" \
	--essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d" && echo MODULES=list >"$1/etc/initramfs-tools/conf.d/small"' \
	--customize-hook='printf "virtio_pci\nvirtio_blk\next4\n" >>"$1/etc/initramfs-tools/modules" && chroot "$1" update-initramfs -u' \
	bookworm "$root" "$sources"

# The tests start what they need, and talk to a shell on the second serial port.
systemctl --quiet --root "$root" disable nfs-server munge slurmctld slurmd iperf3
systemctl --quiet --root "$root" mask serial-getty@ttyS0.service getty@tty1.service getty-static.service timers.target e2scrub_reap.service
cat >"$root/usr/local/bin/test-shell" <<'END'
#!/bin/bash
# Runs each line, a script in base64. Answers with its exit status and its output in base64.
exec <>/dev/ttyS1 >&0
stty raw -echo
echo ready
while read -r script; do
	output=$(mktemp)
	bash -euc "$(base64 -d <<<"$script")" </dev/null &>"$output"
	echo "$? $(base64 -w0 "$output")"
done
END
chmod +x "$root/usr/local/bin/test-shell"
printf '[Unit]\nAfter=multi-user.target\n[Service]\nOOMPolicy=continue\nExecStart=/usr/local/bin/test-shell\n' >"$root/etc/systemd/system/test-shell.service"
ln -s ../test-shell.service "$root/etc/systemd/system/multi-user.target.wants/"
printf '127.0.0.1 localhost\n192.0.2.1 node\n192.0.2.2 filer\n' >"$root/etc/hosts"
rm -f "$root"/etc/{hostname,resolv.conf}

cp "$root"/boot/vmlinuz-* "$dir/kernel"
cp "$root"/boot/initrd.img-* "$dir/initrd"
rm -f "$dir/disk"
mke2fs -q -t ext4 -d "$root" "$dir/disk" 2G
rm -rf "$root"
cp "$0" "$dir/built-by"
