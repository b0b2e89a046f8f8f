package server

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/slacktest"
)

// throttle opens an incident whose symptom is folded under its cause, and waits until it has been told.
func throttle(p *process) (*training, incident.Incident) {
	job := newTraining()
	p.send(slices.Concat([]event.Event{running("1", job.now)}, job.goOn(20, false), job.goOn(10, true))...)
	return job, p.awaitIncident("of a cause and a symptom", func(i incident.Incident) bool {
		return i.Cause.Kind == "gpu_throttling" && len(i.Findings) > 1 && delivered(i)
	})
}

func TestARestartKeepsTheSymptomFoldedAndSendsNothingTwice(t *testing.T) {
	s := newSite(t)
	p := s.start()
	job, before := throttle(p)
	p.stop()

	p = s.start()
	p.send(job.goOn(2, true)...)
	s.wantOnly(p, 1)
	after := must(p.Home.Incident(t.Context(), before.ID))
	if after.State != incident.StateOpen || len(after.Findings) != len(before.Findings) {
		t.Errorf("the incident became %+v", after)
	}
	p.send(job.goOn(10, false)...)
	bustest.Await(t, "the recovery, in the first message's thread", func() bool {
		posts := s.slack.MessagesTo("#vision")
		return posts[len(posts)-1].ThreadTS == posts[0].TS
	})
}

func TestWorkRepeatedAfterACrashSendsNothingTwiceAndUndoesNothing(t *testing.T) {
	s := newSite(t)
	p := s.start()
	job, inc := throttle(p)
	// Enough events for the repeat to take several batches, in the first of which the incident is still open.
	for range 5 {
		p.send(slices.Repeat([]event.Event{{Type: event.TypeHealth, Time: time.Now(), Source: "filler", Status: event.StatusStopped}}, 2000)...)
	}
	p.send(job.goOn(10, false)...)
	p.awaitIncident("that is resolved", func(i incident.Incident) bool { return i.State == incident.StateResolved })
	bustest.Await(t, "the recovery", func() bool { return len(s.slack.MessagesTo("#vision")) == 2 })
	p.awaitMetric(`jobwatch_deliveries_pending{cluster=""} 0`)
	s.crash(p)

	p = s.start()
	var reopened atomic.Bool
	p.Go(func(ctx context.Context) {
		_ = p.Home.Incidents.Watch(ctx, func(entry bus.Entry[incident.Incident]) {
			if entry.Key == inc.ID && entry.Value.State != incident.StateResolved {
				reopened.Store(true)
			}
		}, nil)
	})
	s.wantOnly(p, 2)
	if incidents := must(p.Home.ListIncidents(t.Context())); reopened.Load() || incidents[0].ID != inc.ID || len(incidents) > 2 {
		t.Errorf("reopened: %v; incidents: %+v", reopened.Load(), incidents)
	}
}

func TestWhatIsOwedAtACrashIsSentAfterIt(t *testing.T) {
	s := newSite(t)
	s.slack.Chaos(func(string) slacktest.Fault { return slacktest.Fault{Status: 503} })
	p := s.start()
	p.send(crashOf("4242")...)
	bustest.Await(t, "a failed post", func() bool { return s.slack.Calls("chat.postMessage") > 0 })
	s.crash(p)

	s.slack.Chaos(nil)
	p = s.start()
	p.awaitIncident("that was delivered", delivered)
	s.wantOnly(p, 1)
}

func TestAStandbyTakesOverFromAProcessThatIsCutOff(t *testing.T) {
	s := newSite(t)
	nats := bustest.Start(t)
	link := nats.Link(t)
	s.options.Settings.Server.NATS.URLs = []string{link.URL}
	first := s.start()
	first.send(crashOf("4242")...)
	first.awaitIncident("that was delivered", delivered)

	s.options.Settings.Server.NATS.URLs, s.options.Settings.Server.DataDir = nats.URLs, t.TempDir()
	second := s.start()
	link.Flow.Lock()
	second.send(crashOf("4343")...)
	s.told("#vision", "4343")
	link.Flow.Unlock()
	first.awaitMetric(`jobwatch_role{cluster="",role="engine"} 0`)

	// The first is a standby now, and takes over in its turn.
	second.stop()
	s.wantOnly(first, 2)
}
