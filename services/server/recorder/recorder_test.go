package recorder

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/replay/recording"
)

// rig has job 1, which began on n01 a month ago, and an incident of it that has just opened.
type rig struct {
	*testing.T
	*Recorder
	incident incident.Incident
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r, ctx := &rig{T: t}, t.Context()
	b, err := bus.Open(ctx, bus.Options{Settings: bus.Settings{Shards: 1}, Dir: t.TempDir(), Log: zap.NewNop()})
	r.must(err)
	t.Cleanup(b.Close)
	o := Options{Bus: b, Settings: engine.DefaultSettings, Keep: time.Hour, Log: zap.NewNop()}
	o.Streams, err = b.Cluster(ctx, "")
	r.must(err)
	o.Store, err = store.Open(ctx, b, "", time.Hour)
	r.must(err)
	r.Recorder, err = Open(ctx, o)
	r.must(err)
	r.must(o.Store.PutJobs(ctx, engine.Job{
		Run: jobs.Run{Key: "1/0", Job: "1", JobSpec: event.JobSpec{
			State: event.StateRunning, User: "ann", Started: time.Now().AddDate(0, -1, 0), Nodes: map[string][]string{"n01": {"0"}},
		}},
		Subscribers: []route.Subscription{{Recipient: recipient.Recipient{Channel: "slack", To: "#mine"}}},
	}))
	r.incident = incident.Incident{
		ID: "abc", State: incident.StateOpen, Severity: event.Warning, Jobs: []incident.Job{{Job: "1", User: "ann"}},
		Findings: []event.Finding{{Kind: "gpu_throttling", Node: "n01", Device: "0", Onset: time.Now()}},
	}
	r.must(o.Store.Incidents.Put(ctx, "abc", r.incident))
	return r
}

func (r *rig) publish(node string, age time.Duration, count int) {
	events := make([]event.Event, count)
	for n := range events {
		events[n] = event.Event{Type: event.TypeDevice, Time: time.Now().Add(-age), Node: node, Device: "0", Values: event.Values{{Signal: event.GPUPower, Number: rand.Float64()}}}
	}
	r.must(r.options.Streams.Local(node).Publish(r.Context(), events))
}

func (r *rig) read(file []byte, err error) (recording.Header, map[event.Type]int) {
	r.must(err)
	counts := map[event.Type]int{}
	h, err := recording.Each(file, func(e *event.Event) { counts[e.Type]++ })
	r.must(err)
	return h, counts
}

func (r *rig) awaitSave(final bool) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if note, err := r.saves.Get(r.Context(), "abc"); err == nil && note.Value.Final == final {
			return
		} else if time.Now().After(deadline) {
			r.Fatalf("the last saving is %+v: %v", note, err)
		}
	}
}

var operator = incident.Viewer{Operator: true}

func TestAnIncidentIsSavedWhenItOpensAndAfterItEnds(t *testing.T) {
	r := newRig(t)
	r.settle = 100 * time.Millisecond
	r.publish("n01", 0, 10)
	r.publish("n02", 0, 10)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { r.Recorder.Run(ctx) })
	defer running.Wait()
	defer stop()

	r.awaitSave(false)
	if _, counts := r.read(r.files.Get(ctx, "abc")); counts[event.TypeDevice] != 10 || counts[event.TypeJob] != 1 || counts[event.TypeCommand] != 1 {
		t.Errorf("want its node's samples, and the start and subscriber that the buffer lacks, got %v", counts)
	}
	r.publish("n01", 0, 5)
	if _, counts := r.read(r.Incident(ctx, "abc", operator)); counts[event.TypeDevice] != 15 || counts[event.TypeJob] != 1 {
		t.Errorf("an open incident gave %v", counts)
	}
	r.incident.State, r.incident.Resolved = incident.StateResolved, time.Now()
	r.incident.Findings = append(r.incident.Findings, event.Finding{Kind: "gpu_throttling", Node: "n02"})
	r.must(r.options.Store.Incidents.Put(ctx, "abc", r.incident))
	r.awaitSave(true)
	r.publish("n01", 0, 5)
	if h, counts := r.read(r.Incident(ctx, "abc", operator)); counts[event.TypeDevice] != 25 || h.Incident.State != incident.StateResolved || len(h.Omitted) > 0 {
		t.Errorf("after it spread and ended it gave %v, and left out %v", counts, h.Omitted)
	}
}

func TestAJobWithSlowStepsGetsThoseFromBeforeTheLead(t *testing.T) {
	r := newRig(t)
	steps := make([]event.Event, 3000)
	for n := range steps {
		steps[n] = event.Event{Type: event.TypeStep, Time: time.Now(), Job: "1", Step: int64(n)}
	}
	r.must(r.options.Streams.Relay().Publish(t.Context(), steps))
	r.publish("n01", 0, 10)
	r.incident.Jobs[0].LastStep = new(int64(3000))
	whole, err := r.incidentScope(t.Context(), &r.incident)
	r.must(err)
	whole.start = time.Now()
	taken, err := r.newRound(t.Context(), 1).fit(t.Context(), whole, time.Time{})
	r.must(err)
	if _, counts := r.read(taken.finish(t.Context())); counts[event.TypeStep] != 2000 || counts[event.TypeDevice] != 0 {
		t.Errorf("got %v", counts)
	}
}

func TestARecordingIsBoundedAndSaysWhatItLeftOut(t *testing.T) {
	r := newRig(t)
	r.limit = 50_000
	for range 10 {
		r.publish("n01", 5*time.Hour, 2000)
	}
	r.publish("n01", 0, 100)
	if h, counts := r.read(r.Incident(t.Context(), "abc", operator)); counts[event.TypeDevice] != 100 || len(h.Omitted) != 1 {
		t.Errorf("a long backlog gave %v, and left out %q", counts, h.Omitted)
	}
	for range 10 {
		r.publish("n01", 0, 2000)
	}
	file, err := r.Incident(t.Context(), "abc", operator)
	if h, _ := r.read(file, err); len(file) > 2*r.limit || !strings.Contains(strings.Join(h.Omitted, ";"), "what came after") {
		t.Errorf("%d bytes, and left out %q", len(file), h.Omitted)
	}
}
