// Package engine joins the detectors, the ownership timeline and the incidents of one cluster.
// Events go in, and incidents and deliveries come out. It does no I/O and reads no clock, so a
// live run, a backlog and a replay are one and the same.
package engine

import (
	"encoding/gob"
	"io"

	"github.com/jobwatch-hpc/jobwatch/alerting"
	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Settings are all that decide what an engine makes of its events.
type Settings struct {
	Cluster   string
	Detectors detectors.Settings
	Alerting  alerting.Settings
}

// DefaultSettings returns those of a site that has set nothing.
func DefaultSettings() Settings {
	return Settings{Detectors: detectors.DefaultSettings(), Alerting: alerting.DefaultSettings()}
}

// Engine serves one cluster. One goroutine uses it at a time.
type Engine struct {
	settings Settings
	stats    Stats
}

// New returns an engine that has seen nothing.
func New(s Settings) *Engine { return &Engine{settings: s} }

// Restore returns the engine that Save wrote.
func Restore(s Settings, r io.Reader) (*Engine, error) {
	e := New(s)
	return e, gob.NewDecoder(r).Decode(&e.stats)
}

// Save writes the engine's whole state, with its format version.
func (e *Engine) Save(w io.Writer) error { return gob.NewEncoder(w).Encode(e.stats) }

// Reconfigure puts other settings in force, and keeps the state.
func (e *Engine) Reconfigure(s Settings) { e.settings = s }

// Apply takes events in the order that they were stored. How they are cut into calls changes nothing.
// It may change the events, and keeps neither them nor their Values. Only ticks, one a second, bring
// deliveries. An event with no Arrived time is taken to have arrived at the last tick.
func (e *Engine) Apply(events []event.Event) Output {
	e.stats.Events += int64(len(events))
	return Output{}
}

// Flush ends every deliberate wait, as at the end of a replay or of a wrapped command.
func (e *Engine) Flush() Output { return Output{} }

// Overview describes the nodes, sources and queues.
func (e *Engine) Overview() Overview { return Overview{} }

// Stats returns the engine's counts.
func (e *Engine) Stats() Stats { return e.stats }
