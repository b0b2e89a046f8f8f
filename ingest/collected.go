package ingest

import "github.com/jobwatch-hpc/jobwatch/internal/event"

// Collected is a Sink that keeps all it is given.
type Collected struct {
	Events   []event.Event
	Problems []error
}

// Emit keeps the event.
func (c *Collected) Emit(e event.Event) { c.Events = append(c.Events, e) }

// Problem keeps the problem.
func (c *Collected) Problem(err error) { c.Problems = append(c.Problems, err) }
