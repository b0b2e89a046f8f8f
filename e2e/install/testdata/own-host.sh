#!/usr/bin/env bash
# Makes new namespaces look like a host of their own, named gpu01, and runs a command there.
set -euo pipefail
((BASHPID == 1)) || { echo "own-host.sh must be the first process of new namespaces" >&2; exit 1; }

# A copy of another test's FUSE mount would keep that test from unmounting it.
findmnt --raw --noheadings --output FSTYPE,TARGET | awk '$1 ~ /^fuse(\.|$)/ {print $2}' |
	xargs --no-run-if-empty umount --lazy --no-canonicalize --internal-only || true

changes=$JOBWATCH_INSTALL_TEST/changes
mkdir "$changes"
mount -t tmpfs changes "$changes"
for folder in /etc /usr /var; do
	mkdir -p "$changes$folder"/{upper,work}
	mount -t overlay overlay -o "lowerdir=$folder,upperdir=$changes$folder/upper,workdir=$changes$folder/work" "$folder"
done
mount -t tmpfs -o mode=755 run /run
rm -f /var/lib/man-db/auto-update

hostname gpu01
echo 127.0.0.1 localhost gpu01 gpu02 head.example.org mail.example.org nats influxdb mailpit >/etc/hosts
ip link set lo up
# With only 127.0.0.1, the C library takes the host to have no IPv4.
ip address add 127.0.0.2/8 dev lo
unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY

echo 'labuser1 ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/operator
install testdata/systemctl /usr/local/bin

# This shell stays, to collect the daemons that end.
"$@"
