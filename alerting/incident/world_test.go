package incident

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// world plays a timeline of jobs and findings through the correlator, a second at a time.
type world struct {
	t     *testing.T
	now   time.Time
	state struct {
		Timeline   jobs.Timeline
		Correlator Correlator
	}
	stored map[string]Incident
}

func newWorld(t *testing.T) *world {
	return &world{t: t, now: time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC), stored: map[string]Incident{}}
}

func (w *world) Timeline() *jobs.Timeline      { return &w.state.Timeline }
func (w *world) NodeClock(string) time.Time    { return w.now }
func (w *world) RunClock(string) time.Time     { return w.now }
func (w *world) LastStep(string) (int64, bool) { return 120, true }

var kinds = detectors.DefaultSettings().Catalog()

func (w *world) Kinds() kind.Catalog { return kinds }

// start runs a job of user uID on GPUs given as "node:index".
func (w *world) start(id, account string, gpus []string, change ...func(*event.JobSpec)) {
	spec := &event.JobSpec{State: event.StateRunning, User: "u" + id, Account: account, Nodes: map[string][]string{}, Started: w.now.Add(-time.Hour)}
	for _, gpu := range gpus {
		node, index, _ := strings.Cut(gpu, ":")
		spec.Nodes[node] = append(spec.Nodes[node], index)
	}
	for _, f := range change {
		f(spec)
	}
	w.state.Timeline.Record(&event.Event{Type: event.TypeJob, Time: w.now, Job: id, Spec: spec})
}

func on(gpus ...string) []string { return gpus }

func (w *world) finding(kind event.Kind, headline string) event.Finding {
	f := event.Finding{Kind: kind, Severity: event.Warning, Headline: headline, Onset: w.now.Add(-30 * time.Second), Detected: w.now}
	if slices.Contains([]event.Kind{"training_stalled", "training_crashed", "gpu_fault", "loss_nonfinite"}, kind) {
		f.Severity = event.Critical
	}
	return f
}

func (w *world) onDevice(kind event.Kind, family event.Family, node, device string) event.Finding {
	f := w.finding(kind, fmt.Sprintf("%s on %s has %s", device, node, kind))
	f.Family, f.Node, f.Device, f.Subject, f.Predicate = family, node, device, device, "has "+string(kind)
	return f
}

func (w *world) throttled(node, gpu string) event.Finding {
	f := w.onDevice("gpu_throttling", event.FamilyGPU, node, gpu)
	f.Headline = fmt.Sprintf("GPU %s on %s is thermally throttled", gpu, node)
	return f
}

func (w *world) inJob(kind event.Kind, job, headline string) event.Finding {
	f := w.finding(kind, headline)
	f.Job = job
	return f
}

func (w *world) crash(job string, class event.ErrorClass) event.Finding {
	f := w.inJob("training_crashed", job, "has crashed")
	f.Variant, f.Onset = string(class), w.now
	return f
}

func (w *world) report(findings ...event.Finding) {
	for _, f := range findings {
		run := ""
		f.Headline = cmp.Or(f.Headline, "is unwell")
		if f.Job != "" {
			run = w.state.Timeline.Note(&event.Event{Job: f.Job}).Key
		}
		w.state.Correlator.Report("", f, run, w)
	}
}

func (w *world) pass(d time.Duration) {
	for end := w.now.Add(d); w.now.Before(end); {
		w.now = w.now.Add(min(max(d/120, time.Second), end.Sub(w.now)))
		for _, incident := range w.state.Correlator.Incidents(w.now, w) {
			w.stored[incident.ID] = incident
		}
	}
}

// incidents checks how many are listed, and returns them in the order opened.
func (w *world) incidents(want int) (listed []Incident) {
	w.t.Helper()
	for _, incident := range w.stored {
		if incident.MergedInto == "" {
			listed = append(listed, incident)
		}
	}
	if len(listed) != want {
		w.t.Fatalf("got %d incidents, want %d: %+v", len(listed), want, listed)
	}
	slices.SortFunc(listed, func(a, b Incident) int { return int(a.Number - b.Number) })
	return listed
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

const soon = 15 * time.Second
