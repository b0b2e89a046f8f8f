package server

import (
	"context"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
)

func TestOnlyLooksOfThePresentAreSent(t *testing.T) {
	ctx, done := context.WithTimeout(t.Context(), 2*time.Minute)
	defer done()
	b, err := bus.Open(ctx, bus.Options{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	streams, err := b.Cluster(ctx, "")
	if err != nil {
		t.Fatal(err)
	}
	heard := make(chan string, 10)
	streams.OnLook("n01", func(look bus.Look) {
		heard <- look.Job
		done()
	})
	b.Hold(ctx, "engine", func(ctx context.Context, lease *bus.Lease) error {
		w := newWriter(&Cluster{Cluster: streams}, lease, zap.NewNop())
		ask := func(job string, lag time.Duration) {
			var load governor
			load.observe(time.Now(), lag)
			w.note(engine.Output{Looks: []engine.Look{{Job: job, Nodes: []string{"n01"}}}})
			w.ask(load.current())
		}
		w.sentThrough = time.Now()
		ask("of a rebuild", 0)
		w.sentThrough = time.Time{}
		ask("of a backlog", time.Minute)
		ask("of now", time.Second)
		<-ctx.Done()
		return nil
	})
	if len(heard) != 1 || <-heard != "of now" {
		t.Error("the node heard another look than the present one")
	}
}
