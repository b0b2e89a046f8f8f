package detect

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Verdict is what one sample says of a fault.
type Verdict uint8

// The verdicts. An unknown one neither opens nor ends a finding.
const (
	Unknown Verdict = iota
	Clear
	Bad
)

// BadIf is the verdict of a sample that leaves no doubt.
func BadIf(bad bool) Verdict {
	if bad {
		return Bad
	}
	return Clear
}

const (
	// ClearToEnd is how long a fault must stay away before its finding ends.
	ClearToEnd = 2 * time.Minute
	// A job's fault must also stay away for clearSteps logged steps, or for clocklessSteps in a log with no clock.
	clearSteps, clocklessSteps = 6, 20
	// maxAlarms bounds the alarms of one kind that samples can raise on one subject.
	maxAlarms = 64
)

// Proof is how much evidence opens a finding. The zero value opens it at once.
type Proof struct {
	Lasting time.Duration
	Samples int32
}

// Sustained asks for two samples at least, which last for a time.
func Sustained(lasting time.Duration) Proof { return Proof{Lasting: lasting, Samples: 2} }

// Census is the proof needed to call a device missing. It lasts long enough for all of a node's devices to report.
func Census() Proof { return Proof{Lasting: 10 * time.Second, Samples: 3} }

// Sighting says when a verdict was reached, and what stretch of time it describes.
type Sighting struct {
	Now stats.Instant
	// Began is when the state that the sample shows started, and Covers how much time the sample vouches for.
	Began  stats.Instant
	Covers time.Duration
	// Gap is the longest time between samples that still counts as watched.
	Gap time.Duration
}

// Judge takes one sample's verdict. It opens what describe returns when the proof is met, and ends the
// finding once the fault has stayed away. It returns the alarm, or nil when there is no sign of the fault.
func (f *Findings) Judge(name string, v Verdict, at Sighting, need Proof, describe func() event.Finding) *Alarm {
	if v != Bad && len(f.subject.Alarms) == 0 {
		return nil // This is kept apart so that it is inlined, as it is nearly every call.
	}
	return f.judge(name, v, at, need, describe)
}

func (f *Findings) judge(name string, v Verdict, at Sighting, need Proof, describe func() event.Finding) *Alarm {
	a := f.Alarm(name)
	if a == nil && v == Bad && len(f.subject.Alarms[f.kind]) < maxAlarms {
		a = f.add(name)
	}
	if a == nil || v == Unknown {
		return a
	}
	elapsed := max(at.Now.Since(a.Last), 0)
	a.Last = max(a.Last, at.Now)
	switch watched := elapsed <= at.Gap; {
	case a.Finding != nil:
		return f.judgeOpen(name, a, v, at, elapsed)
	case v == Clear:
		// Evidence drains slowly, so that a fault which comes and goes is still found.
		a.Held -= elapsed / 2
		if a.Held <= 0 || !watched {
			f.remove(name)
			return nil
		}
		return a
	case a.Samples == 0 || !watched:
		*a = Alarm{Onset: at.Began, Last: at.Now, Held: at.Covers, Samples: 1}
	case elapsed > 0:
		a.Held += elapsed
		a.Samples++
	}
	// Polls jitter, and a sample that is a moment early should not cost a whole interval.
	if a.Held >= need.Lasting-need.Lasting/50 && a.Samples >= need.Samples {
		f.Open(name, describe(), stats.Moment{At: a.Onset}, stats.Moment{At: max(at.Now, a.Onset)})
	}
	return a
}

func (f *Findings) judgeOpen(name string, a *Alarm, v Verdict, at Sighting, elapsed time.Duration) *Alarm {
	if v == Bad {
		a.Clears = 0
	} else {
		a.Clears++
	}
	switch {
	case a.Clears == 1:
		a.Clear, a.ClearSince = 0, max(at.Now, a.Onset)
	case a.Clears > 1 && elapsed <= at.Gap:
		a.Clear += elapsed
	}
	if a.Clears > 1 && a.Clear >= ClearToEnd {
		f.End(name, a.ClearSince)
		return nil
	}
	if f.Device != nil && a.Clears <= 1 {
		f.reportOngoing(a)
	}
	return a
}

// reportOngoing says how long a device's fault has been seen, so that alerting can charge it to the jobs that held the device.
func (f *Findings) reportOngoing(a *Alarm) {
	ongoing := f.seen(a)
	ongoing.Ongoing = true
	f.report(ongoing)
}

// Ease is Judge for a sample that shows no fault.
func (f *Findings) Ease(name string, at Sighting) { f.Judge(name, Clear, at, Proof{}, nil) }

// Follow takes one logged step's verdict on an open finding, and ends it once the fault has stayed away.
func (f *Findings) Follow(name string, bad bool, at stats.Instant) {
	a := f.Alarm(name)
	if bad {
		a.Clears = 0
		return
	}
	a.Clears++
	if a.Clears == 1 {
		a.ClearSince = at
	}
	if at == 0 && a.Clears >= clocklessSteps || a.Clears >= clearSteps && at.Since(a.ClearSince) >= ClearToEnd {
		f.End(name, a.ClearSince)
	}
}
