package server

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestANodeOverTLSReportsItsOwnJobsOnly(t *testing.T) {
	s := newSite(t)
	own := &s.options.Settings.Server
	must((&Service{DataDir: own.DataDir, Log: zap.NewNop()}).tlsConfig("127.0.0.1"))
	certificate := filepath.Join(own.DataDir, certificateFile)
	own.TLS = bus.TLS{CertFile: certificate, KeyFile: filepath.Join(own.DataDir, "tls.key")}
	p := s.start()
	node := must(bus.DialNode(bus.NodeOptions{Server: p.URL, Token: "n2", TLS: must(bus.TLS{CAFile: certificate}.Config())}))
	defer node.Close()

	since := time.Now().Add(-time.Minute)
	p.send(running("1", since), running("2", since))
	check(t, node.Publish(t.Context(), []event.Event{outOfMemory("1"), outOfMemory("2")}))
	p.send(crashOf("2")[2])
	p.awaitIncident("that was delivered", delivered)
	if incidents := must(p.Home.ListIncidents(t.Context())); len(incidents) != 1 || incidents[0].Jobs[0].Job != "2" {
		t.Errorf("got %+v", incidents)
	}
	metrics := httptest.NewRecorder()
	p.Mux.ServeHTTP(metrics, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if !strings.HasPrefix(p.URL, "https://") || !strings.Contains(metrics.Body.String(), `jobwatch_forbidden_events_total{cluster=""} 1`) {
		t.Errorf("at %s:\n%s", p.URL, metrics.Body)
	}
}

func TestJobsSilencesAndTheOverviewAreStoredForEachCluster(t *testing.T) {
	s := newSite(t)
	s.options.Settings.Server.OtherClusters = []string{"east"}
	p, ctx := s.start(), t.Context()
	east, job := must(p.Cluster("east")), running("7", time.Now())
	job.Spec.Aliases = []string{"5_2"}
	command := func(c event.Command) event.Event {
		return event.Event{Type: event.TypeCommand, Time: time.Now(), Job: "7", Command: &c}
	}
	check(t, east.Ordered().Publish(ctx, []event.Event{job, command(event.Command{Action: event.ActionSilence, ID: "s", Until: time.Now().Add(time.Hour)})}))
	bustest.Await(t, "the job, its node and the silence", func() bool {
		return len(must(east.Runs(ctx, "5_2"))) == 1 && len(must(east.Overview(ctx)).Nodes) == 1 && len(must(east.ListSilences(ctx, time.Now()))) == 1
	})
	if _, err := p.Cluster("north"); err == nil || len(must(p.Home.Runs(ctx, "7"))) > 0 {
		t.Error("the clusters are not apart")
	}

	requeued, again := running("7", time.Now()), running("7", time.Now())
	requeued.Spec, again.Attempt = &event.JobSpec{State: event.StateRequeued}, 1
	check(t, east.Ordered().Publish(ctx, []event.Event{requeued, again, command(event.Command{Action: event.ActionUnsilence, ID: "s", Operator: true})}))
	bustest.Await(t, "the second attempt first, and no silence", func() bool {
		runs := must(east.Runs(ctx, "7"))
		return len(runs) == 2 && runs[0].Attempt == 1 && len(must(east.Active.List(ctx))) == 1 && len(must(east.Silences.List(ctx))) == 0
	})
}

func TestTheHeartbeatAndTheProbesAnswer(t *testing.T) {
	s := newSite(t)
	var beats atomic.Int32
	monitor := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { beats.Add(1) }))
	defer monitor.Close()
	s.options.Settings.Server.HeartbeatURL = monitor.URL
	p := s.start()
	bustest.Await(t, "two heartbeats", func() bool { return beats.Load() >= 2 })
	if health, ready := p.get("/healthz"), p.get("/readyz"); health != "ok\n" || ready != "ready\n" {
		t.Errorf("got %q and %q", health, ready)
	}
	p.send(event.Event{Type: event.TypeDevice, Time: time.Now(), Node: "n1", Device: "0", Values: event.Values{{Signal: event.GPUTemperature, Number: 9000}}},
		event.Event{Type: event.TypeStep})
	p.awaitMetric(`jobwatch_impossible_samples_total{cluster=""} 1`)
	p.awaitMetric(`jobwatch_malformed_total{cluster=""} 1`)

	if err := Run(t.Context(), s.options); err == nil || !strings.Contains(err.Error(), "another jobwatch") {
		t.Errorf("a second server on the data directory: %v", err)
	}
}

func TestAnIsolatedServerOnlyPrints(t *testing.T) {
	s := newSite(t)
	screen := must(os.Create(filepath.Join(t.TempDir(), "screen")))
	defer screen.Close()
	s.options.Isolated, s.options.Terminal = true, screen
	p := s.start()
	p.send(crashOf("4242")...)
	p.awaitIncident("that was delivered", delivered)
	if shown := string(must(os.ReadFile(screen.Name()))); !strings.Contains(shown, "4242") || len(s.slack.Messages()) > 0 {
		t.Errorf("shown %q, and posted %v", shown, s.slack.Messages())
	}
}

func TestABadSettingsFileLeavesTheOldInForce(t *testing.T) {
	s := newSite(t)
	file, base := filepath.Join(t.TempDir(), "jobwatch.yaml"), s.options.Settings
	s.options.ConfigFile, s.options.Reload = file, func() (settings.Settings, error) {
		loaded, err := settings.Load(file)
		next := base
		next.Alerting.Accounts = loaded.Alerting.Accounts
		return next, err
	}
	p := s.start()
	p.awaitMetric("jobwatch_settings_ok 1")
	check(t, os.WriteFile(file, []byte("acounts: {}\n"), 0o600))
	p.awaitMetric("jobwatch_settings_ok 0")
	p.send(crashOf("4242")...)
	s.told("#vision", "4242")

	check(t, os.WriteFile(file, []byte("accounts: {vision: {slack: '#moved'}}\n"), 0o600))
	p.awaitMetric("jobwatch_settings_ok 1")
	p.send(crashOf("4343")...)
	s.told("#moved", "4343")
}

func TestTheLogOfAJobThatWasNeverSeenRunningIsRead(t *testing.T) {
	s := newSite(t)
	p := s.start()
	bustest.Await(t, "the follower", func() bool { return len(must(p.Home.Overview(t.Context())).Sources) > 0 })
	job, log := running("4242", time.Now()), filepath.Join(t.TempDir(), "4242.out")
	check(t, os.WriteFile(log, []byte("Traceback (most recent call last):\n  File \"train.py\", line 9, in <module>\n"+
		"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"), 0o644))
	job.Spec.State, job.Spec.Ended, job.Spec.Stdout = event.StateFailed, time.Now(), log
	job.Spec.User, job.Spec.UID = must(user.Current()).Username, new(os.Getuid())
	p.send(job)
	p.awaitIncident("that quotes the log", func(i incident.Incident) bool { return strings.Contains(i.Findings[0].Quote, "2.00 GiB") })
}

func TestTheLogOfARunningJobIsFollowed(t *testing.T) {
	s := newSite(t)
	p := s.start()
	job, log := running("4242", time.Now()), must(os.Create(filepath.Join(t.TempDir(), "4242.out")))
	defer log.Close()
	job.Spec.User, job.Spec.UID, job.Spec.Stdout = must(user.Current()).Username, new(os.Getuid()), log.Name()
	p.send(job)
	step, found := 0, false
	bustest.Await(t, "a step from the log", func() bool {
		step++
		fmt.Fprintf(log, "iter %d: loss 2.5000, time 100.00ms, mfu 30.00%%\n", step)
		check(t, p.Home.Range(t.Context(), bus.Query{Jobs: []string{"4242"}}, func(events []event.Event) error {
			found = found || slices.ContainsFunc(events, func(e event.Event) bool { return e.Type == event.TypeStep && e.Source == event.SourceLog })
			return nil
		}))
		return found
	})
}

func TestARunIsRememberedUntilItsEndIsStored(t *testing.T) {
	p, ctx := newSite(t).start(), t.Context()
	reports := must(bus.OpenKV[reportedRun](ctx, p.Bus, bus.Bucket{Name: "reports"}))
	lost := storingRuns(reports, func(context.Context, []event.Event) error { return context.DeadlineExceeded })
	if err := lost(ctx, slices.Concat(crashOf("1"), crashOf("2")[:1])); err == nil || len(must(reports.List(ctx))) != 2 {
		t.Fatalf("after %v, remembered %+v", err, must(reports.List(ctx)))
	}
	check(t, storingRuns(reports, p.Home.Relay().Publish)(ctx, crashOf("1")))
	if left := must(reports.List(ctx)); len(left) != 1 || left[0].Value.Job != "2" {
		t.Errorf("remembered %+v", left)
	}
}
