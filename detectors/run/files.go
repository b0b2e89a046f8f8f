package run

import (
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Files says whether the Log reporter's steps come from a metrics file that was found, and not from the job's output.
// The output is prompter and knows the planned steps, so a file only stands in for one that shows no progress.
type Files struct {
	// Lead is set while a file's steps count, and Node is the one node whose files do.
	Lead bool   `cbor:"lead,omitzero"`
	Node string `cbor:"node,omitzero"`
	// Needless is set once the output has shown training.
	Needless bool `cbor:"needless,omitzero"`
}

// usualFlush is how long loggers hold their rows back by default.
const usualFlush = 2 * time.Minute

// Ignores reports whether an event is of a metrics file whose steps do not count.
func (r *Run) Ignores(e *event.Event) bool {
	f, pace := &r.Files, &r.Log.Pace
	switch {
	case e.Source != event.SourceMetrics:
		return false
	case f.Needless || r.SDK.Stepped() || f.Node != "" && f.Node != e.Node:
		return true
	case f.Lead:
		return false
	case e.Type != event.TypeStep:
		return true
	}
	// A bar that shows no loss may be of the same training, whose last rows are written after its end.
	counting := pace.Planned > pace.Last.Step || stats.InstantOf(e.Time).Since(pace.Last.At) < 3*usualFlush/2
	return r.Log.Stepped() && r.Log.Stage.Work != event.WorkPrepare && counting
}

// switches reports whether a step of the Log reporter comes from elsewhere than the one before, and so begins a stage.
func (f *Files) switches(e *event.Event) bool { return f.Lead != (e.Source == event.SourceMetrics) }

func (f *Files) take(e *event.Event) {
	if f.Lead = e.Source == event.SourceMetrics; !f.Lead {
		f.Needless = f.Needless || e.Stage.Trains()
	} else if f.Node == "" {
		f.Node = strings.Clone(e.Node)
	}
}

// flushWait is how long a file's next steps may be held back, until its first writes have shown how often it is written.
func (r *Run) flushWait(p *Pace) (wait time.Duration) {
	if p.Batches > 2 {
		return 0
	}
	if p.Batches == 1 && r.Started != 0 {
		wait = p.Began.Since(r.Started)
	}
	if r.Patience.MinSilence == 0 {
		wait = max(wait, usualFlush)
	}
	return max(wait, p.WarmUp)
}
