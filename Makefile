# "make test" needs only Go. The other checks need what .ci/install puts in JOBWATCH_LAB.
JOBWATCH_LAB ?= /opt/jobwatch-lab
export JOBWATCH_LAB
export PATH := $(JOBWATCH_LAB)/tools/bin:$(PATH)

.PHONY: build test lint corpus e2e generate

build:
	CGO_ENABLED=0 go build -o jobwatch ./services/jobwatch

test:
	go test ./...

lint:
	golangci-lint run
	buf lint

corpus:
	@test -d "$(CORPUS)" || { echo "usage: make corpus CORPUS=FOLDER" >&2; exit 2; }
	JOBWATCH_CORPUS=$(abspath $(CORPUS)) go test -tags corpus -run Corpus ./...

e2e:
	go test -tags e2e -timeout 20m ./e2e/...

generate:
	buf generate
