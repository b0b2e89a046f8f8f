# "make test" needs only Go. The other checks need what .ci/install puts in JOBWATCH_LAB.
JOBWATCH_LAB ?= /opt/jobwatch-lab
export JOBWATCH_LAB
export PATH := $(JOBWATCH_LAB)/tools/bin:$(PATH)
# The linter's cache holds files' paths, so checkouts cannot share one.
export GOLANGCI_LINT_CACHE ?= $(CURDIR)/.lint-cache
PYTHON = $(JOBWATCH_LAB)/torch/bin/python

# A commit that is not tagged with the release's number is a step towards it.
RELEASE := $(shell sed -n 's/^version = "\(.*\)"/\1/p' sdk/python/pyproject.toml)
VERSION ?= $(RELEASE)$(if $(shell git tag --points-at HEAD v$(RELEASE) 2>/dev/null),,-dev.$(shell git rev-list --count HEAD 2>/dev/null || echo 0))
ARCHES ?= amd64 arm64
DIST ?= dist

.PHONY: build dist test race test-python bench bench-sdk lint corpus scorecard e2e kernel generate schemas

build:
	CGO_ENABLED=0 go build -trimpath -ldflags "-X main.release=$(VERSION)" -o jobwatch ./services/jobwatch

dist:
	VERSION="$(VERSION)" ARCHES="$(ARCHES)" deploy/packaging/build "$(DIST)"

test:
	go test ./...

# Renews every file that Go alone generates. The files that pin what is stored take new fields, and refuse any other change.
schemas:
	go test $(addprefix ./,$(dir $(shell grep -rl --include='*_test.go' storedtest.Pin *))) -run Schema -update-schema
	go test ./docs ./internal/app/settings ./examples/scenes -run 'SignalsPage|ReferenceIsCurrent|ExampleFile' -update

# The packages that share memory between goroutines.
race:
	CGO_ENABLED=1 go test -race ./alerting/courier ./ingest/follow ./ingest/fsprobe ./ingest/procs ./internal/bus ./sdk \
		./services/agent ./internal/app/collect ./services/server ./services/wrap
	CGO_ENABLED=1 go test -race -run Shards ./engine

lint:
	golangci-lint run
	buf lint
	buf breaking --against proto/released.binpb
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	cd sdk/python && $(PYTHON) -m mypy

corpus:
	@test -d "$(CORPUS)" || { echo "usage: make corpus CORPUS=FOLDER" >&2; exit 2; }
	JOBWATCH_CORPUS=$(abspath $(CORPUS)) go test -tags corpus -run Corpus ./...

test-python:
	cd sdk/python && $(PYTHON) -m pytest -q

# PARTS is a pattern of those to run, such as 'prometheus|large'. docs/performance.md lists them.
STEADY ?= 2m
bench: build
	cd e2e/bench && JOBWATCH_BINARY=$(CURDIR)/jobwatch go test -tags bench -v -timeout 1h -run 'Bench/^($(or $(PARTS),.*))$$' -steady $(STEADY)

bench-sdk:
	$(PYTHON) sdk/python/bench.py
	go test -run '^$$' -bench . ./sdk

scorecard:
	go run ./services/scorecard $(if $(CORPUS),-corpus $(abspath $(CORPUS)))

# These tests mostly wait, so more packages run at once than there are cores.
e2e: build
	JOBWATCH_BINARY=$(CURDIR)/jobwatch go test -tags e2e -count 1 -p 3 -parallel 4 -timeout 25m ./e2e/...

# Two emulated guests run the packaged units on a real kernel.
kernel:
	go test -tags kernel -count 1 -v -timeout 40m ./e2e/kernel

generate:
	buf generate

# Every fault with SEEDS seeds and long outages. It needs root, and takes over 10 minutes a seed.
SEEDS ?= 5
.PHONY: soak
soak:
	go test -tags e2e -count 1 -timeout 0 -v ./e2e/faults -soak $(SEEDS) -together 4
