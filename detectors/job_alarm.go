package detectors

import (
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// moment is a point in a run: a time, a step, or both.
type moment struct {
	At      instant
	Step    int64
	Stepped bool
}

func (m moment) step() *int64 {
	if !m.Stepped {
		return nil
	}
	return &m.Step
}

// at is the same step at another time.
func (m moment) at(t instant) moment { return moment{At: t, Step: m.Step, Stepped: m.Stepped} }

// after compares by the clock, and by the step where there is no clock.
func (m moment) after(other moment) bool {
	if m.At != other.At && m.At != 0 && other.At != 0 {
		return m.At > other.At
	}
	return !other.Stepped || m.Step > other.Step
}

// alarm is a job's finding while it is open. The rank and the steps are kept beside
// the finding, because gob would turn a pointer to rank 0 or step 0 into none.
type alarm struct {
	Finding         *event.Finding
	Onset, Detected moment
	Rank            int
	Ranked          bool
	// Clear counts the records since the fault was last seen, the first of them at ClearFrom.
	Clear     int
	ClearFrom instant
}

func (a *alarm) open() bool { return a.Finding != nil }

// raise opens the finding, unless its kind is turned off.
func (a *alarm) raise(p *pass, f event.Finding, onset, detected moment) {
	if p.judges(f.Kind) {
		*a = alarm{Onset: onset, Detected: detected}
		a.update(p, f)
	}
}

// update replaces what the finding says, and reports it if anything has changed.
func (a *alarm) update(p *pass, f event.Finding) {
	rank, ranked := 0, f.Rank != nil
	if ranked {
		rank, f.Rank = *f.Rank, nil
	}
	for _, v := range [...]*float64{&f.Value, &f.Usual, &f.Waste} {
		if !finite(*v) {
			*v = 0 // losses near the top of the range overflow a median
		}
	}
	if a.open() {
		if f.Variant = a.Finding.Variant; f == *a.Finding && rank == a.Rank && ranked == a.Ranked {
			return
		}
	}
	a.Finding, a.Rank, a.Ranked = &f, rank, ranked
	p.report(a.whole())
}

func (a *alarm) whole() event.Finding {
	f := *a.Finding
	f.Onset, f.OnsetStep = a.Onset.At.time(), a.Onset.step()
	f.Detected, f.DetectedStep = a.Detected.At.time(), a.Detected.step()
	if a.Ranked {
		f.Rank = new(a.Rank)
	}
	return f
}

func (a *alarm) close(p *pass, ended instant) {
	if !a.open() {
		return
	}
	f := a.whole()
	f.Closed, f.Ended = true, max(ended, a.Onset.At).time()
	*a = alarm{}
	p.report(f)
}

// withdraw closes a finding that later word has shown to be no fault.
func (a *alarm) withdraw(p *pass, why string) {
	if a.open() {
		a.Finding.Severity, a.Finding.Waste = event.Info, 0
		a.Finding.Summary += " " + why
		a.close(p, a.Onset.At)
	}
}

// note puts on record a blip that is already over.
func (p *pass) note(f event.Finding, onset, over moment) {
	var a alarm
	f.Severity = event.Info
	a.raise(p, f, onset, over)
	a.close(p, over.At)
}

// The records without the fault that close a finding. With a clock, clearToClose must pass too.
const (
	clearRecords          = 6
	clearRecordsClockless = 20
)

// follow takes one record's verdict on an open finding.
func (a *alarm) follow(p *pass, bad bool, at instant) {
	if bad {
		a.Clear = 0
		return
	}
	if a.Clear++; a.Clear == 1 {
		a.ClearFrom = at
	}
	if at == 0 && a.Clear >= clearRecordsClockless || a.Clear >= clearRecords && at.since(a.ClearFrom) >= clearToClose {
		a.close(p, a.ClearFrom)
	}
}
