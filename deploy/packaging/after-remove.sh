#!/bin/sh
# Only dpkg's purge removes settings and data. The user stays, because it may own backups.
if [ "$1" = purge ]; then
	rm -rf /etc/jobwatch /var/lib/jobwatch /var/lib/jobwatch-agent /run/jobwatch
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
