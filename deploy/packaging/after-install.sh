#!/bin/sh
# Makes the service's user. It starts nothing, since a host may be a server, a node or neither, but an upgrade restarts what runs.
set -e
if command -v systemd-sysusers >/dev/null; then
	systemd-sysusers jobwatch.conf
elif ! getent passwd jobwatch >/dev/null; then
	useradd --system --user-group --home-dir /var/lib/jobwatch --no-create-home --shell /usr/sbin/nologin jobwatch
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	systemctl try-restart jobwatch.service jobwatch-agent.service || true
fi
