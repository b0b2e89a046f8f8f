# The settings of a site that uses most of jobwatch. Every key is optional, and settings.md lists them all.
# One file can serve the server and the nodes. It holds no secret: each of those is in a file of its own.

# Beyond loopback the server uses TLS. With no certificate named, it signs its own.
listen: ":8420"
tls: {cert_file: /etc/jobwatch/tls.crt, key_file: /etc/jobwatch/tls.key}
# The base of every link in an alert.
public_url: https://jobwatch.example.org:8420
# How long incidents and jobs are kept.
keep: 90d

# While this is true, everything is recorded and only the operators are told.
shadow: false

email:
  smtp: smtp://mail.example.org:587
  from: jobwatch@example.org
  # An owner who is not listed under users is USER@domain.
  domain: example.org
  user: jobwatch
  password_file: /etc/jobwatch/smtp.password
slack:
  token_file: /etc/jobwatch/slack.token
webhooks:
  pager: {format: alertmanager, url: "http://alertmanager.example.org:9093"}

# Quote a channel's name, or YAML takes it for a comment.
operators:
  slack: "#hpc-oncall"
  email: [oncall@example.org]
  # Who hears of a critical incident that nobody acknowledges.
  escalation: {webhook: pager}
accounts:
  vision: {slack: "#vision-alerts", email: [vision-lead@example.org]}
  "bio-*": {email: bio-compute@example.org, severity: critical}
users:
  u1001: {email: visitor@example.com}

# Sources are found by themselves. Name one to say where it is, or to turn it off.
sources:
  slurm: {squeue: /opt/slurm/bin/squeue}
  # Scraped by the server, for the nodes that run no agent.
  exporters: ["old[01-16]:9400"]
  amd_exporter: off
  fs_probe: {paths: [/data/sets], ignore: [/mnt/archive*]}

# Try a change on a past incident first: jobwatch replay --config NEW.yaml RECORDING
detectors:
  training_stalled: {checkpoint: 45m}
  gpu_fault:
    expect: [{nodes: "gpu*", gpus: 8}]
  queue_wait: off

# Read on the nodes.
agent:
  server: https://jobwatch.example.org:8420
  token_file: /etc/jobwatch/agent.token

# The long history. Alerts never wait for it.
influxdb: {url: "http://127.0.0.1:8086", org: hpc, bucket: jobwatch, token_file: /etc/jobwatch/influxdb.token}
