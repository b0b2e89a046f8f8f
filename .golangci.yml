version: "2"
run:
  build-tags: [bench, corpus, e2e]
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
      # Imports point one way: services, replay, engine, the three stages, internal. Tests may look upward.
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
        replay:
          files: ["!**/services/**", "!**/e2e/**", "!**/replay/**", "!$test"]
          deny: [{pkg: github.com/jobwatch-hpc/jobwatch/replay, desc: only services import replay}]
        engine:
          files: ["!**/services/**", "!**/e2e/**", "!**/replay/**", "!**/engine/**", "!$test"]
          deny: [{pkg: github.com/jobwatch-hpc/jobwatch/engine, desc: only services and replay import the engine}]
        ingest:
          files: ["!**/services/**", "!**/e2e/**", "!**/replay/**", "!**/ingest/**", "!$test"]
          deny: [{pkg: github.com/jobwatch-hpc/jobwatch/ingest, desc: "the stages never import each other, nor does what is below them"}]
        detectors:
          files: ["!**/services/**", "!**/e2e/**", "!**/replay/**", "!**/engine/**", "!**/detectors/**", "!$test"]
          deny: [{pkg: github.com/jobwatch-hpc/jobwatch/detectors, desc: "the stages never import each other, nor does what is below them"}]
        alerting:
          files: ["!**/services/**", "!**/e2e/**", "!**/replay/**", "!**/engine/**", "!**/alerting/**", "!$test"]
          deny: [{pkg: github.com/jobwatch-hpc/jobwatch/alerting, desc: "the stages never import each other, nor does what is below them"}]
        sdk:
          files: ["**/sdk/**", "!$test"]
          deny: [{pkg: github.com/jobwatch-hpc/jobwatch/internal, desc: the SDK needs only the proto contract}]
formatters:
  enable: [gofmt]
