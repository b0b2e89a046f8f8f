package detect

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Alarm follows one fault from its first sign, through an open finding, to its end.
type Alarm struct {
	// Finding is nil until there is evidence enough.
	Finding *event.Finding `cbor:"finding,omitzero"`
	// Onset is when the fault began, and Last the time of the latest verdict.
	Onset stats.Instant `cbor:"onset,omitzero"`
	Last  stats.Instant `cbor:"last,omitzero"`
	// Held and Samples are the evidence so far.
	Held    time.Duration `cbor:"held,omitzero"`
	Samples int32         `cbor:"samples,omitzero"`
	// Clears counts the clear verdicts in a row, Clear is the time that they cover, and ClearSince is when the first came.
	Clears     int           `cbor:"clears,omitzero"`
	Clear      time.Duration `cbor:"clear,omitzero"`
	ClearSince stats.Instant `cbor:"clear_since,omitzero"`
}

// Findings is the lifecycle of one kind's findings on one subject: Open, Change, End and Withdraw, with Judge and Follow
// to decide when. A name tells apart those that can be open at once, and is empty for a kind that has one at a time.
type Findings struct {
	// Node and Device say where the subject is. A run has neither, and a node no Device.
	Node   *Node
	Device *Device

	subject *Subject
	kind    event.Kind
	report  Report
}

// OnNode returns the kind's findings on the node as a whole.
func (f *Findings) OnNode() *Findings {
	return &Findings{f.Node, nil, &f.Node.Subject, f.kind, f.report}
}

// On returns the kind's findings on one of the node's devices.
func (f *Findings) On(d *Device) *Findings { return &Findings{f.Node, d, &d.Subject, f.kind, f.report} }

// Alarm returns the alarm of that name, or nil.
func (f *Findings) Alarm(name string) *Alarm {
	if len(f.subject.Alarms) == 0 {
		return nil
	}
	return f.subject.Alarms[f.kind][name]
}

// Names lists the kind's alarms, in order.
func (f *Findings) Names() []string {
	if len(f.subject.Alarms) == 0 {
		return nil
	}
	return slices.Sorted(maps.Keys(f.subject.Alarms[f.kind]))
}

// Finding returns the open finding of that name, or nil.
func (f *Findings) Finding(name string) *event.Finding {
	if a := f.Alarm(name); a != nil {
		return a.Finding
	}
	return nil
}

// IsOpen reports whether the finding of that name is open.
func (f *Findings) IsOpen(name string) bool { return f.Finding(name) != nil }

func (f *Findings) add(name string) *Alarm {
	if f.subject.Alarms == nil {
		f.subject.Alarms = map[event.Kind]map[string]*Alarm{}
	}
	if f.subject.Alarms[f.kind] == nil {
		f.subject.Alarms[f.kind] = map[string]*Alarm{}
	}
	a := &Alarm{}
	f.subject.Alarms[f.kind][strings.Clone(name)] = a
	return a
}

func (f *Findings) remove(name string) {
	delete(f.subject.Alarms[f.kind], name)
	if len(f.subject.Alarms[f.kind]) == 0 {
		delete(f.subject.Alarms, f.kind)
	}
}

// Open reports a new finding, with its kind, place and times filled in.
func (f *Findings) Open(name string, finding event.Finding, onset, detected stats.Moment) {
	a := f.Alarm(name)
	if a == nil {
		a = f.add(name)
	}
	finding.Onset, finding.OnsetStep = onset.At.Time(), onset.StepNumber()
	finding.Detected, finding.DetectedStep = detected.At.Time(), detected.StepNumber()
	a.Onset, a.Finding = onset.At, f.complete(finding)
	f.report(f.seen(a))
}

func (f *Findings) complete(finding event.Finding) *event.Finding {
	if finding.Facts = finding.Facts.Plain(); !finding.OwnRule {
		finding.Kind = f.kind
	}
	if f.Node != nil {
		finding.Node = f.Node.Name
	}
	if d := f.Device; d != nil {
		finding.Device, finding.UUID, finding.Family = d.Name, d.UUID, d.Family
	}
	return &finding
}

// seen returns the alarm's finding, with how long a device's fault is known to have lasted.
func (f *Findings) seen(a *Alarm) event.Finding {
	finding := *a.Finding
	if f.Device != nil && a.Clears > 0 {
		finding.Seen = a.ClearSince.Time()
	} else if f.Device != nil {
		finding.Seen = a.Last.Time()
	}
	return finding
}

// Change replaces what an open finding says, but not its times. It reports only a difference.
func (f *Findings) Change(name string, finding event.Finding) {
	a := f.Alarm(name)
	old, changed := a.Finding, f.complete(finding)
	changed.Onset, changed.OnsetStep = a.Onset.Time(), old.OnsetStep
	changed.Detected, changed.DetectedStep = old.Detected, old.DetectedStep
	if f.Node != nil {
		changed.Variant, changed.Device = old.Variant, old.Device // These are part of its key.
	}
	if !reflect.DeepEqual(changed, old) {
		a.Finding = changed
		f.report(f.seen(a))
	}
}

// End closes the finding, if it is open. Its fault stopped at the time given.
func (f *Findings) End(name string, ended stats.Instant) { f.end(name, ended, "") }

// Close ends a finding whose fault was not seen to stop.
func (f *Findings) Close(name string, at stats.Instant, why event.Ending) { f.end(name, at, why) }

func (f *Findings) end(name string, ended stats.Instant, ending event.Ending) {
	a := f.Alarm(name)
	if a == nil {
		return
	}
	f.remove(name)
	if a.Finding != nil {
		finding := f.seen(a)
		if finding.Needs != "" && ending == "" {
			finding.Repair.Evidence = cmp.Or(finding.Repair.Evidence, event.EvidenceCleared)
			f.subject.Repaired = max(f.subject.Repaired, a.lastSign())
		}
		finding.Closed, finding.Ended, finding.Ending = true, max(ended, a.Onset).Time(), ending
		f.report(finding)
	}
}

// endAll closes all the kind's findings, none earlier than its last verdict.
func (f *Findings) endAll(ended stats.Instant, ending event.Ending) {
	for _, name := range f.Names() {
		f.end(name, max(ended, f.Alarm(name).Last), ending)
	}
}

// Withdraw closes a finding that later word has shown to be no fault, and leaves it for the record only.
func (f *Findings) Withdraw(name string, why event.Ending) {
	if finding := f.Finding(name); finding != nil {
		finding.Severity, finding.Waste = event.Info, 0
		f.end(name, 0, why)
	}
}

// Note puts on record a brief fault that is already over. It has an ending if it was not seen to stop.
func (f *Findings) Note(finding event.Finding, onset, over stats.Moment, why event.Ending) {
	const name = "note"
	finding.Severity = event.Info
	f.Open(name, finding, onset, over)
	f.Close(name, over.At, why)
}
