// Package incidenttest plays jobs and findings through the correlator, for its tests and those of the steps after it.
package incidenttest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// World is a cluster whose time passes a second at a time.
type World struct {
	t     *testing.T
	kinds kind.Catalog
	Now   time.Time
	State State
	// Next, if set, is the step after the correlator. It gets the changed incidents, and returns those to store.
	Next   func(incident.Changes) []incident.Incident
	Stored map[string]incident.Incident
}

// State is what a restart must keep.
type State struct {
	Timeline   jobs.Timeline
	Correlator incident.Correlator
}

// NewWorld returns a cluster with no jobs.
func NewWorld(t *testing.T, kinds kind.Catalog) *World {
	return &World{t: t, kinds: kinds, Now: time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC), Stored: map[string]incident.Incident{}}
}

// Timeline implements incident.Cluster.
func (w *World) Timeline() *jobs.Timeline { return &w.State.Timeline }

// NodeClock implements incident.Cluster.
func (w *World) NodeClock(string) time.Time { return w.Now }

// RunClock implements incident.Cluster.
func (w *World) RunClock(string) (heard, watched time.Time) { return w.Now, w.Now }

// LastStep implements incident.Cluster.
func (w *World) LastStep(string) (int64, bool) { return 120, true }

// Kinds implements incident.Cluster.
func (w *World) Kinds() kind.Catalog { return w.kinds }

// Start runs a job of user uID on GPUs given as "node:index".
func (w *World) Start(id, account string, gpus []string, change ...func(*event.JobSpec)) {
	spec := &event.JobSpec{State: event.StateRunning, User: "u" + id, Account: account, Nodes: map[string][]string{}, Started: w.Now.Add(-time.Hour)}
	for _, gpu := range gpus {
		node, index, _ := strings.Cut(gpu, ":")
		spec.Nodes[node] = append(spec.Nodes[node], index)
	}
	for _, f := range change {
		f(spec)
	}
	w.State.Timeline.Record(&event.Event{Type: event.TypeJob, Time: w.Now, Job: id, Spec: spec})
}

// Finding makes a finding that began 30 s ago.
func (w *World) Finding(kind event.Kind, headline string) event.Finding {
	f := event.Finding{Kind: kind, Severity: event.Warning, Headline: headline, Onset: w.Now.Add(-30 * time.Second), Detected: w.Now}
	if slices.Contains([]event.Kind{"training_stalled", "training_crashed", "gpu_fault", "loss_nonfinite"}, kind) {
		f.Severity = event.Critical
	}
	return f
}

// OnDevice makes a device's finding.
func (w *World) OnDevice(kind event.Kind, family event.Family, node, device string) event.Finding {
	f := w.Finding(kind, fmt.Sprintf("%s on %s has %s", device, node, kind))
	f.Family, f.Node, f.Device, f.Subject, f.Predicate = family, node, device, device, "has "+string(kind)
	return f
}

// Throttled makes a hot GPU's finding.
func (w *World) Throttled(node, gpu string) event.Finding {
	f := w.OnDevice("gpu_throttling", event.FamilyGPU, node, gpu)
	f.Headline = fmt.Sprintf("GPU %s on %s is thermally throttled", gpu, node)
	return f
}

// InJob makes a job's finding.
func (w *World) InJob(kind event.Kind, job, headline string) event.Finding {
	f := w.Finding(kind, headline)
	f.Job = job
	return f
}

// Crash makes the finding of a job that has just died.
func (w *World) Crash(job string, class event.ErrorClass) event.Finding {
	f := w.InJob("training_crashed", job, "has crashed")
	f.Variant, f.Onset = string(class), w.Now
	return f
}

// Report gives findings to the correlator.
func (w *World) Report(findings ...event.Finding) {
	for _, f := range findings {
		run := ""
		f.Headline = cmp.Or(f.Headline, "is unwell")
		if f.Job != "" {
			run = w.State.Timeline.Note(&event.Event{Job: f.Job}).Key
		}
		w.State.Correlator.Report("", f, run, w)
	}
}

// Pass lets time go by.
func (w *World) Pass(d time.Duration) {
	for end := w.Now.Add(d); w.Now.Before(end); {
		w.Now = w.Now.Add(min(max(d/120, time.Second), end.Sub(w.Now)))
		// Tests change the timeline as they like, so all is worked out again.
		changes := w.State.Correlator.Changes(w.Now, w, true)
		changed := changes.Incidents
		if w.Next != nil {
			changed = w.Next(changes)
		}
		for _, inc := range changed {
			w.Stored[inc.ID] = inc
		}
	}
}

// Incidents checks how many are listed, and returns them in the order opened.
func (w *World) Incidents(want int) (listed []incident.Incident) {
	w.t.Helper()
	for _, inc := range w.Stored {
		if inc.MergedInto == "" {
			listed = append(listed, inc)
		}
	}
	if len(listed) != want {
		w.t.Fatalf("got %d incidents, want %d: %+v", len(listed), want, listed)
	}
	slices.SortFunc(listed, func(a, b incident.Incident) int { return int(a.Number - b.Number) })
	return listed
}
