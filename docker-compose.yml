# jobwatch with an outside NATS, InfluxDB for history and Mailpit to catch its mail. docs/operators.md says how to start it.
name: jobwatch

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]

x-health: &health
  interval: 5s
  timeout: 3s
  retries: 24

services:
  jobwatch:
    <<: *service
    build: .
    command: [serve, --config, /etc/jobwatch/jobwatch.yaml]
    cap_drop: [ALL]
    ports: ["127.0.0.1:8420:8420"]
    volumes:
      - ./deploy/compose/jobwatch.yaml:/etc/jobwatch/jobwatch.yaml:ro
      - jobwatch:/var/lib/jobwatch
    configs:
      - {source: nats-token, target: /run/secrets/nats.token}
      - {source: influxdb-token, target: /run/secrets/influxdb.token}
    depends_on:
      nats: {condition: service_healthy}
      influxdb: {condition: service_healthy}
      mailpit: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8420/readyz"]

  nats:
    <<: *service
    image: nats:2.15.3-alpine
    command: [--config, /etc/nats/jobwatch.conf]
    environment:
      # The inner quotes keep NATS from reading a token that starts with a digit as a number.
      NATS_TOKEN: '"${NATS_TOKEN:?set it in .env}"'
    volumes:
      - ./deploy/compose/nats.conf:/etc/nats/jobwatch.conf:ro
      - nats:/var/lib/nats
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz?js-enabled-only=true"]

  influxdb:
    <<: *service
    image: influxdb:1.8.10-alpine
    environment:
      INFLUXDB_DB: jobwatch
      INFLUXDB_ADMIN_USER: jobwatch
      INFLUXDB_ADMIN_PASSWORD: ${INFLUXDB_PASSWORD:?set it in .env}
      INFLUXDB_HTTP_AUTH_ENABLED: "true"
      # Each job adds series. The default index is in memory, and refuses new ones at a million.
      INFLUXDB_DATA_INDEX_VERSION: tsi1
      INFLUXDB_DATA_MAX_SERIES_PER_DATABASE: "0"
      INFLUXDB_DATA_MAX_VALUES_PER_TAG: "0"
      INFLUXDB_REPORTING_DISABLED: "true"
    ports: ["127.0.0.1:8086:8086"]
    volumes: ["influxdb:/var/lib/influxdb"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8086/ping"]

  mailpit:
    <<: *service
    image: axllent/mailpit:v1.30.1
    environment:
      MP_DATABASE: /var/lib/mailpit/mail.db
      MP_DISABLE_VERSION_CHECK: "true"
      MP_SMTP_DISABLE_RDNS: "true"
    ports: ["127.0.0.1:8025:8025"]
    volumes: ["mailpit:/var/lib/mailpit"]
    healthcheck:
      <<: *health
      test: [CMD, /mailpit, readyz]

configs:
  nats-token:
    content: ${NATS_TOKEN:?set it in .env}
  influxdb-token:
    content: jobwatch:${INFLUXDB_PASSWORD:?set it in .env}

volumes:
  jobwatch:
  nats:
  influxdb:
  mailpit:
