# Read by the script beside it, which sets VERSION, ARCHES and STAGE.
version: 2
project_name: jobwatch
snapshot:
  version_template: "{{ .Env.VERSION }}"

builds:
  - &build
    id: amd64
    goarch: [amd64]
    skip: '{{ not (contains .Env.ARCHES "amd64") }}'
    goos: [linux]
    main: ./services/jobwatch
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.release={{ .Version }}"]
  - <<: *build
    id: arm64
    goarch: [arm64]
    skip: '{{ not (contains .Env.ARCHES "arm64") }}'

archives:
  - formats: [binary]
checksum:
  disable: true

nfpms:
  - formats: [deb, rpm]
    file_name_template: "jobwatch_{{ .Version }}_{{ .Arch }}"
    description: Job-aware anomaly detection and alerting for shared GPU clusters
    maintainer: The jobwatch authors
    license: Apache-2.0
    section: admin
    umask: 0o022
    recommends: [ca-certificates, py-spy]
    scripts:
      postinstall: deploy/packaging/after-install.sh
      preremove: deploy/packaging/before-remove.sh
      postremove: deploy/packaging/after-remove.sh
    contents:
      - {dst: /etc/jobwatch, type: dir, file_info: {mode: 0o755}}
      - {src: deploy/systemd/*.service, dst: /usr/lib/systemd/system/}
      - {src: deploy/systemd/sysusers.conf, dst: /usr/lib/sysusers.d/jobwatch.conf}
      - {src: "{{ .Env.STAGE }}/jobwatch.bash", dst: /usr/share/bash-completion/completions/jobwatch}
      - {src: "{{ .Env.STAGE }}/jobwatch.fish", dst: /usr/share/fish/vendor_completions.d/jobwatch.fish}
      - {src: "{{ .Env.STAGE }}/jobwatch.zsh", dst: /usr/share/zsh/vendor-completions/_jobwatch, packager: deb}
      - {src: "{{ .Env.STAGE }}/jobwatch.zsh", dst: /usr/share/zsh/site-functions/_jobwatch, packager: rpm}
      - {src: deploy/hooks/*.*, dst: /usr/share/jobwatch/hooks/}
      - {src: deploy/systemd/pbs.conf, dst: /usr/share/jobwatch/systemd/pbs.conf}
      - {src: deploy/apptainer/*, dst: /usr/share/jobwatch/apptainer/}
      - {src: deploy/modulefiles/jobwatch/*, dst: /usr/share/jobwatch/modulefiles/jobwatch/}
      - {src: deploy/grafana/*, dst: /usr/share/jobwatch/grafana/}
      - {src: deploy/dcgm-counters.csv, dst: /usr/share/jobwatch/}
      - {src: deploy/dcgm-counters-4.csv, dst: /usr/share/jobwatch/}
      - {src: deploy/jobwatch.example.yaml, dst: /usr/share/jobwatch/}
      - {src: docs/*.md, dst: /usr/share/doc/jobwatch/}
      - {src: LICENSE, dst: /usr/share/doc/jobwatch/copyright}
