package recorder

import (
	"context"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/replay/recording"
)

func (r *rig) events(file []byte, err error) (events []event.Event) {
	r.must(err)
	_, err = recording.Each(file, func(e *event.Event) { events = append(events, *e) })
	r.must(err)
	return events
}

func TestRecordingsMadeTogetherAreThoseMadeAloneAndShareTheirPasses(t *testing.T) {
	const count = 30
	for name, room := range map[string]int{"with room": roundBytes, "with room for few": 20_000} {
		t.Run(name, func(t *testing.T) {
			r, ctx, now := newRig(t), t.Context(), time.Now()
			r.room = room
			queue, aliases := &saveQueue{pending: map[string]*pendingSave{}}, map[string][]string{}
			var events []event.Event
			for n := range count {
				id, node := fmt.Sprint(100+n), fmt.Sprint("node", n/2)
				aliases[node] = []string{node + ".ib"}
				// Some began before their recording does, so their limits are looked for too.
				spec := event.JobSpec{State: event.StateRunning, User: "ann", Started: now.Add(-time.Duration(n%3) * 7 * time.Hour), Nodes: map[string][]string{node: {"0"}}}
				r.must(r.options.Store.PutJobs(ctx, engine.Job{Run: jobs.Run{Key: id + "/0", Job: id, JobSpec: spec}}))
				inc := incident.Incident{
					ID: id, State: incident.StateOpen, Severity: event.Warning, Jobs: []incident.Job{{Job: id, User: "ann", LastStep: new(int64(200))}},
					Findings: []event.Finding{{Kind: "training_stalled", Job: id, Onset: now}},
				}
				r.must(r.options.Store.Incidents.Put(ctx, id, inc))
				r.note(ctx, queue, bus.Entry[outline]{Key: id, Value: outlineOf(&inc)})
				r.publish(node+[]string{"", ".ib"}[n%2], 0, 100)
				for step := range 200 {
					events = append(events, event.Event{Type: event.TypeStep, Time: now, Job: id, Step: int64(step + n%2*50)})
				}
				events = append(events, event.Event{Type: event.TypeTick, Time: now})
			}
			r.must(r.options.Store.PutOverview(ctx, engine.Overview{Aliases: aliases}))
			r.must(r.options.Streams.Ordered().Publish(ctx, events))
			want := map[string][]event.Event{}
			for id := range queue.pending {
				want[id] = r.events(r.Incident(ctx, id, operator))
			}

			holding, release := context.WithCancel(ctx)
			r.options.Bus.Hold(holding, "recorder", func(ctx context.Context, lease *bus.Lease) error {
				defer release()
				r.saveTogether(ctx, queue, queue.takeDue(time.Now()), lease)
				return nil
			})
			for id, alone := range want {
				if together := r.events(r.files.Get(ctx, id)); len(alone) < 400 || !reflect.DeepEqual(together, alone) {
					t.Errorf("%s has %d events, and %d when made alone", id, len(together), len(alone))
				}
			}
			if passes := r.passes.Load(); passes == 0 || passes > 3 || len(queue.takeDue(time.Now())) > 0 {
				t.Errorf("%d passes, and %d are still due", passes, len(queue.takeDue(time.Now())))
			}
		})
	}
}
