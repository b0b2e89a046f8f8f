#!/bin/sh
# Slurm's Prolog and Epilog for jobwatch. Use the same file for both.
#
#   slurm-hook.sh [SPOOL]     SPOOL is /run/jobwatch-hooks by default
#
# It leaves one small file for the node's agent and talks to nothing. Whatever happens, it prints nothing
# and exits 0 within two seconds, because a hook that fails drains the node.

PATH=/usr/bin:/bin
export PATH
exec </dev/null >/dev/null 2>&1

# shellcheck disable=SC2016
timeout -s KILL 2 sh -c '
	case $SLURM_SCRIPT_CONTEXT in
	prolog_slurmd) event=start ;;
	epilog_slurmd) event=end ;;
	*) exit ;;
	esac
	case $SLURM_JOB_ID in "" | *[!0-9]*) exit ;; esac
	umask 077
	[ -d "$1" ] || mkdir "$1"
	cd "$1" || exit

	# With no agent to clear the folder, stop before it grows large.
	set -- *
	[ $# -lt 4096 ] || exit

	name=$SLURM_JOB_ID.$event.$$
	printf "%s\n" version=1 "event=$event" "job=$SLURM_JOB_ID" "attempt=$SLURM_JOB_RESTART_COUNT" \
		"gpus=$SLURM_JOB_GPUS" "uid=$SLURM_JOB_UID" "user=$SLURM_JOB_USER" \
		"account=$SLURM_JOB_ACCOUNT" >".$name" && mv ".$name" "$name" || rm -f ".$name"
' sh "${1:-/run/jobwatch-hooks}"

exit 0
