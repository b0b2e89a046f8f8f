# The settings of the jobwatch service in docker-compose.yml.
listen: ":8420"
public_url: http://127.0.0.1:8420
data_dir: /var/lib/jobwatch
# Every port is published on the host's loopback only. Turn TLS on before you publish one further.
tls: off
nats:
  urls: ["nats://nats:4222"]
  token_file: /run/secrets/nats.token
  tls: off
influxdb: {url: "http://influxdb:8086", bucket: jobwatch, token_file: /run/secrets/influxdb.token}
email: {smtp: "smtp://mailpit:1025", domain: example.org}
operators: {email: oncall@example.org}
# A container sees neither the scheduler nor the logs. Events come from `jobwatch send`, agents and Prometheus.
watch_host: false
sources:
  scheduler: off
  logs: off
