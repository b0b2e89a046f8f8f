version: "2"
run:
  build-tags: [bench, corpus, e2e, kernel]
  allow-serial-runners: true
linters:
  default: standard
  enable: [depguard, errorlint, misspell, nolintlint, unconvert]
  exclusions:
    presets: [std-error-handling]
  settings:
    misspell:
      mode: restricted
    depguard:
      # Imports point one way: services, internal/app, replay, engine, the three stages, the rest of internal.
      # Tests may look upward.
      rules:
        nats:
          files: ["!**/internal/bus/**", "!$test"]
          deny: [{pkg: github.com/nats-io, desc: only internal/bus imports NATS}]
        influxdb:
          files: ["!**/internal/history/**"]
          deny: [{pkg: github.com/influxdata, desc: only internal/history imports the InfluxDB client}]
        logging:
          deny: [{pkg: log$, desc: logging is zap's}, {pkg: log/slog, desc: logging is zap's}]
        services:
          files: ["!**/services/**", "!**/e2e/**", "!$test"]
          deny: [{pkg: github.com/jobwatch-hpc/jobwatch/services, desc: nothing imports services}]
        server:
          files: ["**/services/agent/**", "**/services/wrap/**", "!$test"]
          deny: [{pkg: github.com/jobwatch-hpc/jobwatch/services, desc: the agent and run import no other service}]
        app:
          files: ["!**/services/**", "!**/e2e/**", "!**/internal/app/**", "!$test"]
          deny: [{pkg: github.com/jobwatch-hpc/jobwatch/internal/app, desc: only services import internal/app}]
        replay:
          files: ["!**/services/**", "!**/e2e/**", "!**/internal/app/**", "!**/replay/**", "!$test"]
          deny: [{pkg: github.com/jobwatch-hpc/jobwatch/replay, desc: only services and internal/app import replay}]
        engine:
          files: ["!**/services/**", "!**/e2e/**", "!**/internal/app/**", "!**/replay/**", "!**/engine/**", "!$test"]
          deny: [{pkg: github.com/jobwatch-hpc/jobwatch/engine, desc: nothing below replay imports the engine}]
        ingest:
          files: ["!**/services/**", "!**/e2e/**", "!**/internal/app/**", "!**/replay/**", "!**/ingest/**", "!$test"]
          deny: [{pkg: github.com/jobwatch-hpc/jobwatch/ingest, desc: "the stages never import each other, nor does what is below them"}]
        detectors:
          files: ["!**/services/**", "!**/e2e/**", "!**/internal/app/**", "!**/replay/**", "!**/engine/**", "!**/detectors/**", "!$test"]
          deny: [{pkg: github.com/jobwatch-hpc/jobwatch/detectors, desc: "the stages never import each other, nor does what is below them"}]
        alerting:
          files: ["!**/services/**", "!**/e2e/**", "!**/internal/app/**", "!**/replay/**", "!**/engine/**", "!**/alerting/**", "!$test"]
          deny: [{pkg: github.com/jobwatch-hpc/jobwatch/alerting, desc: "the stages never import each other, nor does what is below them"}]
        sdk:
          files: ["**/sdk/**", "!$test"]
          deny: [{pkg: github.com/jobwatch-hpc/jobwatch/internal, desc: the SDK needs only the proto contract}]
formatters:
  enable: [gofmt]
