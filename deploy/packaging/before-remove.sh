#!/bin/sh
# dpkg passes "remove", and rpm 0, unless this is an upgrade.
case $1 in
remove | 0)
	if [ -d /run/systemd/system ]; then
		systemctl disable --now jobwatch.service jobwatch-agent.service || true
	fi
	;;
esac
