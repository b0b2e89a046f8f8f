# Starts both units with no memory of what has happened so far, and waits until the agent has read the ports.
systemctl stop jobwatch-agent jobwatch
rm -rf /var/lib/jobwatch /var/lib/jobwatch-agent
systemctl start jobwatch
until curl -sf http://127.0.0.1:8420/readyz; do sleep 2; done
(umask 077; JOBWATCH_TOKEN=$(</var/lib/jobwatch/admin.token) jobwatch token create --join >/etc/jobwatch/agent.token)
systemctl start jobwatch-agent
run=$(systemctl show --value -p InvocationID jobwatch-agent)
for source in infiniband ethernet kernel-log; do
	until journalctl -q "_SYSTEMD_INVOCATION_ID=$run" --grep "source is working.*$source"; do sleep 2; done
done
