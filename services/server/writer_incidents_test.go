package server

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.uber.org/zap/zaptest"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestAStormIsStoredWholeAndNotAgainForEachMessage(t *testing.T) {
	ctx, done := context.WithTimeout(t.Context(), 2*time.Minute)
	defer done()
	b := must(bus.Open(ctx, bus.Options{Dir: t.TempDir()}))
	defer b.Close()
	cluster := &Cluster{Store: must(store.Open(ctx, b, "", time.Hour))}
	storm := incident.Incident{ID: "storm", State: incident.StateOpen, Findings: []event.Finding{{Kind: "metadata_stall", Blame: event.BlameCluster}}}
	for n := range 20_000 {
		// Random names do not compress, so the incident is beyond one message.
		storm.Jobs = append(storm.Jobs, incident.Job{Job: fmt.Sprint(n), User: fmt.Sprint("u", n), Name: rand.Text() + rand.Text() + rand.Text() + rand.Text(), Findings: []int{0}})
	}
	var titles []string
	b.Hold(ctx, "engine", func(ctx context.Context, lease *bus.Lease) error {
		defer done()
		w := newWriter(cluster, lease, zaptest.NewLogger(t))
		change := func(title string, paced bool) {
			storm.Title = title
			w.note(engine.Output{Incidents: []incident.Incident{storm}})
			check(t, w.store(ctx, shift{paced: paced}))
			stored := must(cluster.Incident(ctx, "storm"))
			if view, _ := stored.For(incident.Viewer{User: "u19999"}); len(stored.Jobs) != len(storm.Jobs) || len(view.Jobs) != 1 {
				t.Errorf("%d jobs are stored, and the last owner sees %d", len(stored.Jobs), len(view.Jobs))
			}
			titles = append(titles, stored.Title)
		}
		change("first", true)
		change("within the budget", true)
		if w.pace.spent.Before(time.Now()) {
			t.Error("that cost nothing")
		}
		w.pace.spent = time.Now().Add(time.Hour)
		change("over the budget", true)
		storm.AddMark(incident.Mark{Action: event.ActionAcknowledge, Operator: true})
		change("acknowledged", true)
		change("before a snapshot", false)
		return nil
	})
	if want := []string{"first", "within the budget", "within the budget", "acknowledged", "before a snapshot"}; !slices.Equal(titles, want) {
		t.Errorf("stored %q, want %q", titles, want)
	}
}
