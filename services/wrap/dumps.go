package wrap

import (
	"context"
	"os"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/flightrec"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// readDumps reads the flight recorder's dumps that the command's output names. Nothing waits for it, since a file system may hang.
func (w *watcher) readDumps(ctx context.Context) {
	defer survive(w.options.Log, func() {})
	var wanted flightrec.Wanted
	for began := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		wanted.Poll(w.output.Dumps(), func(paths []string) (done []string) {
			for _, path := range paths {
				if events := dumpSince(path, began); events != nil && ctx.Err() == nil {
					for i := range events {
						e := &events[i]
						e.Time, e.Source, e.Job, e.Attempt = time.Now(), event.SourceLog, w.job.id, w.job.attempt
					}
					w.engine.apply(events...)
					done = append(done, path)
				}
			}
			return done
		})
	}
}

// dumpSince returns nothing for a dump that is not whole yet, or is an earlier run's.
func dumpSince(path string, began time.Time) []event.Event {
	const clockSlack = 2 * time.Second
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.ModTime().Before(began.Add(-clockSlack)) {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	events, _ := flightrec.Read(file, path) // It is tried again.
	return events
}
