package recorder

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// join adds a job to the incident. It has a node and an owner of its own name.
func (r *rig) join(name string) {
	r.must(r.options.Store.PutJobs(r.Context(), engine.Job{Run: jobs.Run{Key: name + "/0", Job: name, JobSpec: event.JobSpec{
		State: event.StateRunning, User: name, Started: time.Now().Add(-time.Hour), Nodes: map[string][]string{name: {"0"}},
	}}}))
	r.incident.Jobs = append(r.incident.Jobs, incident.Job{Job: name, User: name, Findings: []int{0}})
	r.must(r.options.Store.Incidents.Put(r.Context(), "abc", r.incident))
	r.publish(name, 0, 3)
}

func (r *rig) wantSamples(viewer incident.Viewer, node string, want int) {
	r.Helper()
	got := 0
	err := r.Events(r.Context(), "abc", viewer, func(events []event.Event) error {
		for _, e := range events {
			if e.Type == event.TypeDevice && e.Node == node {
				got++
			} else if e.Type == event.TypeDevice && !viewer.Operator {
				return fmt.Errorf("a sample of %s", e.Node)
			}
		}
		return nil
	})
	if err != nil || got != want {
		r.Errorf("%+v got %d samples of %s, want %d: %v", viewer, got, node, want, err)
	}
}

func TestTheOwnersInAStormShareOneRecording(t *testing.T) {
	r := newRig(t)
	r.join("u0")
	r.wantSamples(operator, "u0", 3)
	r.publish("u0", 0, 1)
	r.wantSamples(operator, "u0", 4) // A small incident is read afresh.

	for n := 1; n <= crowdedRuns; n++ {
		r.join(fmt.Sprint("u", n))
	}
	r.wantSamples(incident.Viewer{User: "u0"}, "u0", 4)
	var owners sync.WaitGroup
	for n := 1; n <= crowdedRuns; n++ {
		name := fmt.Sprint("u", n)
		r.publish(name, 0, 1)
		owners.Go(func() { r.wantSamples(incident.Viewer{User: name}, name, 3) })
	}
	owners.Wait()

	r.join("late")
	r.wantSamples(incident.Viewer{User: "late"}, "late", 3)
	r.publish("u1", 0, 1)
	if _, counts := r.read(r.Incident(r.Context(), "abc", incident.Viewer{User: "u1"})); counts[event.TypeDevice] != 5 {
		t.Errorf("an export must be up to date, and has %v", counts)
	}
}
