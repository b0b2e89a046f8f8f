package main

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

// endingAllowed is how long after a repair its finding may stay open: two clear minutes, and an outage of the service.
const endingAllowed = 10 * time.Minute

// latest holds each finding of a device as it last stood.
type latest map[string]event.Finding

func (l latest) note(out engine.Output) {
	for _, inc := range out.Incidents {
		for _, f := range inc.Findings {
			if f.Job == "" {
				l[f.Key()+f.Detected.String()] = f
			}
		}
	}
}

// endings counts the standing faults, and those whose findings lasted until the repair and then ended.
type endings struct{ all, right int }

func (c *card) addEndings(t *trial) {
	for _, fault := range t.faults {
		if !fault.Stands || fault.End.IsZero() || fault.End.Add(endingAllowed).After(t.end) {
			continue
		}
		var ended time.Time
		open := false
		for _, f := range t.findings {
			if names(fault, &f) {
				ended, open = event.Later(ended, f.Ended), open || !f.Closed
			}
		}
		c.endings.all++
		if !open && endsWith(fault, ended) {
			c.endings.right++
		} else {
			c.jobwatch.flaw(t, fault.End, "wrong ending: %s", describe(t, fault))
		}
	}
}

func endsWith(fault *sim.Fault, ended time.Time) bool {
	// The simulator's repairs and samples fall on a grid of its own.
	const slack = 15 * time.Second
	return ended.After(fault.End.Add(-slack)) && ended.Before(fault.End.Add(endingAllowed))
}
