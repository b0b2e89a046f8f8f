// Package storage has the kinds that are found on file systems, as each node sees them.
package storage

import (
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// sameFileSystem groups the findings on one file system. A node's own disk has the same name as every other node's.
func sameFileSystem(f *event.Finding, _ []*jobs.Run) []string {
	if f.Job != "" || f.OnLocalDisk() {
		return sameMount(f, nil)
	}
	return []string{f.Device}
}

// slowness joins stalled metadata and slow transfers, which are often one fault. A mount whose
// node's own link explains it stays apart from other nodes', so that one cable is not blamed for them all.
var slowness = []*kind.Group{{Places: sameFileSystem, Unexplained: true}, {Places: sameMessage, Unexplained: true}, {Places: sameMount}}

func sameMount(f *event.Finding, _ []*jobs.Run) []string {
	if f.Job != "" {
		return nil
	}
	return kind.SameDevice(f, nil)
}

func mountWords(f *event.Finding, predicate, summary string, args ...any) kind.Words {
	return kind.Words{Subject: "File system " + f.Device, Predicate: predicate, Summary: fmt.Sprintf(summary, args...)}
}

func mountFinding(c *detect.Check, signal event.Signal, value float64, facts event.Facts) event.Finding {
	f := event.Finding{Signal: signal, Value: value, Facts: facts}
	if c.Device.Local {
		f.Variant = event.VariantLocal
	}
	return f
}

// needed returns a part of a detector's state, which is allocated only once its signal is seen. Most mounts have only some signals.
func needed[T any](c *detect.Check, part **T, signal event.Signal) *T {
	if *part != nil {
		return *part
	}
	if _, ok := c.Event.Values.Get(signal); ok {
		*part = new(T)
	}
	return *part
}

// calls follows the mean time of one sort of operation.
type calls struct {
	PerOp stats.Meter    `cbor:"per_op,omitzero"`
	Usual stats.Baseline `cbor:"usual,omitzero"`
}

// take returns the mean in seconds over the latest span, if the mount was used enough to tell.
func (l *calls) take(c *detect.Check, seconds, ops event.Signal, slow time.Duration) (mean float64, at detect.Sighting, ok bool) {
	// A few operations make no mean, unless they kept the caller waiting for much of the span.
	const fewOps, blockedShare = 5, 0.3
	c.ReadCounter(&l.PerOp.Top, seconds)
	c.ReadCounter(&l.PerOp.Bottom, ops)
	waiting, rate, span, ok := l.PerOp.Take()
	if !ok || rate == 0 {
		return 0, at, false
	}
	mean = waiting / rate
	return mean, c.Over(span), mean < slow.Seconds() || rate*span.Seconds() >= fewOps || waiting >= blockedShare
}

// latency is a time in seconds, beside the usual one.
type latency struct {
	seconds, usual float64
	known          bool
}

func against(c *detect.Check, seconds float64, b *stats.Baseline) latency {
	usual, known := c.Usual(b)
	return latency{seconds, usual, known}
}

// tooSlow compares with the usual latency, or with the ceiling when none is known.
func (l latency) tooSlow(factor float64, floor, ceiling time.Duration) bool {
	if !l.known {
		return l.seconds >= max(ceiling, floor).Seconds()
	}
	return l.seconds > floor.Seconds() && l.seconds >= factor*l.usual
}

func (l latency) finding(c *detect.Check, signal event.Signal) event.Finding {
	f := mountFinding(c, signal, l.seconds, event.Facts{"usual_known": l.known})
	f.Usual = l.usual
	return f
}

func latencyWords(f *event.Finding, predicate, operation string) kind.Words {
	usual := words.If(f.Facts.Is("usual_known"), ", against a usual %s", words.Span(f.Usual))
	return mountWords(f, predicate, "A %s takes %s%s.", operation, words.Span(f.Value), usual)
}

// eitherSlow is the verdict of one of two measures of a fault, each of which keeps when it was last slow.
// One being clear does not count while the other is slow.
func eitherSlow(c *detect.Check, slow bool, own *stats.Instant, other stats.Instant) detect.Verdict {
	if slow {
		*own = c.At
		return detect.Bad
	}
	*own = 0
	if other != 0 && c.At.Since(other) <= c.Gap {
		return detect.Unknown
	}
	return detect.Clear
}
