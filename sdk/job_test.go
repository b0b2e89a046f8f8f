package sdk

import (
	"context"
	"encoding/pem"
	"errors"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"
)

func TestAStreamRidesOutBreaksAndRepeatsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run, s := start(t, down)
		open, resolved := &Incident{Id: "a", State: "open"}, &Incident{Id: "a", State: "resolved"}
		s.streams = [][]*Incident{nil, {open, nil}, {open, resolved}}
		time.AfterFunc(time.Hour, func() { s.locked(func() { s.outage = none }) })
		var states []string
		var last error
		for incident, err := range run.StreamIncidents(t.Context()) {
			last = err
			if err == nil {
				states = append(states, incident.State)
			}
		}
		if !slices.Equal(states, []string{"open", "resolved"}) || connect.CodeOf(last) != connect.CodeNotFound {
			t.Errorf("got %v, and then %v", states, last)
		}
	})
}

func TestAStreamEndsWithItsContextOrItsLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run, s := start(t, none)
		s.streams = [][]*Incident{{{Id: "a"}, {Id: "b"}}}
		for range run.StreamIncidents(t.Context()) {
			break
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		var errs []error
		for _, err := range run.StreamIncidents(ctx) {
			errs = append(errs, err)
		}
		if len(errs) != 1 || !errors.Is(errs[0], context.DeadlineExceeded) {
			t.Errorf("got %v", errs)
		}
	})
}

func TestHTTPSWithATokenAndASecondServer(t *testing.T) {
	gone, server := httptest.NewServer(nil), httptest.NewTLSServer(new(service).handler())
	defer server.Close()
	gone.Close()
	caFile := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("JOBWATCH_SOCKET", filepath.Join(t.TempDir(), "absent"))
	t.Setenv("JOBWATCH_SERVER", gone.URL+", "+server.URL)
	t.Setenv("JOBWATCH_CA_FILE", caFile)
	t.Setenv("JOBWATCH_JOB", "42")
	if _, err := NewJob(Options{}).Incidents(t.Context()); connect.CodeOf(err) != connect.CodeUnauthenticated {
		t.Errorf("with no token: %v", err)
	}
	t.Setenv("JOBWATCH_TOKEN", "secret\n")
	if got, err := NewJob(Options{}).Incidents(t.Context()); err != nil || len(got) != 1 || got[0].Id != "of 42" {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestTheEnvironmentNamesTheRank(t *testing.T) {
	const uuid = "GPU-0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"
	type place struct {
		job           string
		attempt, rank int32
		device        string
	}
	for environment, want := range map[string]place{
		"SLURM_JOB_ID=7 SLURM_RESTART_COUNT=2 SLURM_PROCID=3 CUDA_VISIBLE_DEVICES=0": {"7", 2, 3, ""},
		"SLURM_JOB_ID=7 SLURM_PROCID=1 RANK=9":                                       {"7", 0, 9, ""},
		"SLURM_JOB_ID=7 SLURM_RESTART_COUNT=2 JOBWATCH_JOB=8 RANK=-1":                {"8", 0, 0, ""},
		"PBS_JOBID=12.pbs PMI_RANK=5 CUDA_VISIBLE_DEVICES=" + uuid:                   {"12.pbs", 0, 5, uuid},
		"CUDA_VISIBLE_DEVICES=" + uuid + "," + uuid:                                  {},
	} {
		t.Run(environment, func(t *testing.T) {
			for variable := range strings.FieldsSeq(environment) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv(name, value)
			}
			var o Options
			if got := (place{o.job(), o.attempt(), o.rank(), o.device()}); got != want {
				t.Errorf("got %v, want %v", got, want)
			}
		})
	}
}
