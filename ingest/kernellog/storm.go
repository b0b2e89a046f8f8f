package kernellog

import (
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// burst is how many occurrences of a fault get an event each, before they are aggregated. One bad CUDA kernel logs a few dozen.
	burst = 50
	// aggregateEvery is the longest span that one aggregated event covers.
	aggregateEvery = 10 * time.Second
	// resetAfter is the pause after which a fault's count starts again.
	resetAfter = 10 * time.Minute
	// maxFaults bounds the faults that are counted at once.
	maxFaults = 1 << 16
)

// aggregator emits faults. When one repeats in a storm, it emits events that carry a count instead, and so needs no more memory.
type aggregator struct {
	file   ingest.File
	faults map[fault]*storm
	// pending are the storms with occurrences that have not been emitted. since is the time of the oldest of those.
	pending []*storm
	since   time.Time
}

type fault struct {
	node, device string
	value        event.Value
	// nonFatal keeps a fatal NVLink error from being lost among harmless ones with its code.
	nonFatal bool
}

type storm struct {
	latest       event.Event
	line         int
	seen, unsent int
}

func (f *aggregator) add(e event.Event, line int, sink ingest.Sink) {
	if len(f.pending) > 0 && e.Time.Sub(f.since) >= aggregateEvery {
		f.flush(sink)
	}
	if f.faults == nil || len(f.faults) >= maxFaults {
		f.faults = map[fault]*storm{}
	}
	key := fault{e.Node, e.Device, e.Values[0], isNonFatal(e.Text)}
	s := f.faults[key]
	if s == nil || e.Time.Sub(s.latest.Time) > resetAfter {
		s = &storm{}
		f.faults[key] = s
	}
	s.latest, s.line = e, line
	s.seen++
	if s.seen <= burst {
		f.flush(sink)
		e.Values = slices.Clone(e.Values)
		readings.Emit(e, f.file, line, sink)
		return
	}
	if len(f.pending) == 0 {
		f.since = e.Time
	}
	s.unsent++
	if s.unsent == 1 {
		f.pending = append(f.pending, s)
	}
}

// flush emits each storm's latest occurrence, with the number of occurrences since the last flush.
func (f *aggregator) flush(sink ingest.Sink) {
	slices.SortStableFunc(f.pending, func(a, b *storm) int { return a.latest.Time.Compare(b.latest.Time) })
	for _, s := range f.pending {
		e := s.latest
		e.Values = event.Values{e.Values[0], {Signal: event.GPUXidRepeats, Number: float64(s.unsent)}}
		s.unsent = 0
		readings.Emit(e, f.file, s.line, sink)
	}
	f.pending = f.pending[:0]
}

func isNonFatal(text string) bool {
	return strings.Contains(text, "Nonfatal") || strings.Contains(text, "Non-fatal")
}
