package detect

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// A finding of a node or a device stands once its detector sets Needs. This file ends it, for every kind, on a reboot,
// another device in the slot, or an operator's word. The detector adds the evidence that only it can see, with Repair,
// and passes Judge a clear verdict only where that shows the fault itself to be gone.

// Repair ends those of the kind's standing findings that the evidence meets, and that were last seen before a time.
func (f *Findings) Repair(r event.Repair, before, ended stats.Instant) {
	for _, name := range f.Names() {
		if a := f.Alarm(name); a.Finding != nil && r.Evidence.Meets(a.Finding.Needs) && a.lastSign() < before {
			a.Finding.Repair = r
			f.End(name, ended)
		}
	}
}

// lastSign is the latest time at which the fault is known to have been there.
func (a *Alarm) lastSign() stats.Instant {
	if a.Clears > 0 {
		return a.Onset
	}
	return a.Last
}

// Repaired is the time up to which the subject's standing faults are known to have been dealt with.
func (f *Findings) Repaired() stats.Instant { return f.subject.Repaired }

// repairAll is Repair for every kind.
func (f *Findings) repairAll(r event.Repair, before, ended stats.Instant) {
	for _, f.kind = range slices.Sorted(maps.Keys(f.subject.Alarms)) {
		f.Repair(r, before, ended)
	}
}

// subjects goes through the findings of the node and of each of its devices.
func (c *Check) subjects(yield func(*Findings) bool) {
	if !yield(c.OnNode()) {
		return
	}
	for d := range c.Node.devices {
		if len(d.Alarms) > 0 && !yield(c.On(d)) {
			return
		}
	}
}

// noteBoot ends the faults from before the node's boot, if the event says when that was.
func (c *Check) noteBoot() {
	seconds, ok := c.Event.Values.Get(event.NodeBootTime)
	if ok {
		c.booted(time.Unix(int64(seconds), 0))
	}
}

// Booted takes the time of the node's last boot from the scheduler's word on it.
func (n *Node) Booted(c *Check, e *event.Event) {
	c.begin(e)
	n.enter(c, Nodes)
	c.booted(e.NodeStatus.Booted)
}

func (c *Check) booted(at time.Time) {
	if booted := stats.InstantOf(at); booted != 0 && booted <= c.At {
		for f := range c.subjects {
			f.repairAll(event.Repair{Evidence: event.EvidenceReboot}, booted, booted)
		}
	}
}

// replaces reports whether the event is of another card than the one that had this index.
// When a GPU drops out, those after it take new indices, so a card that the node already has is no new one.
func (n *Node) replaces(d *Device, e *event.Event) bool {
	if d.UUID == e.UUID || d.UUID == "" || e.UUID == "" || d.Family != event.FamilyGPU || IsSlice(d.Name) {
		return false
	}
	bare := func(uuid string) string { return strings.TrimPrefix(strings.ToLower(uuid), "gpu-") }
	return !slices.ContainsFunc(n.GPUs, func(known *Device) bool { return !IsSlice(known.Name) && bare(known.UUID) == bare(e.UUID) })
}

// clockError is how far a node's clock may be ahead of the service's without being corrected, with a margin.
const clockError = time.Minute

// Repair takes an operator's word that the node's standing faults are over.
func (n *Node) Repair(c *Check, e *event.Event) {
	c.begin(e)
	n.enter(c, Nodes)
	at := max(c.At, c.Now)
	word := event.Repair{Evidence: event.EvidenceOperator, By: e.Command.By, Note: e.Command.Note}
	for f := range c.subjects {
		f.repairAll(word, at.Add(clockError), at)
	}
	n.Repaired = max(n.Repaired, at)
}

// Stands reports whether the node or one of its devices has a standing fault.
func (n *Node) Stands() bool {
	for d := range n.devices {
		if d.stands() {
			return true
		}
	}
	return n.stands()
}

func (s *Subject) stands() bool {
	for _, alarms := range s.Alarms {
		for _, a := range alarms {
			if a.Finding != nil && a.Finding.Stands() {
				return true
			}
		}
	}
	return false
}

// Recall tells a node that has lost its state of a standing fault from a stored incident. One that is still open
// is opened again, under the name of its variant. Of one that was repaired, only the time is kept.
func (n *Node) Recall(c *Check, finding event.Finding) {
	n.Name = finding.Node
	c.begin(nil)
	n.enter(c, Nodes)
	f := c.OnNode()
	if finding.Device != "" {
		d := n.device(c, finding.Family, &event.Event{Device: finding.Device, UUID: finding.UUID})
		if d == nil {
			return
		}
		f = c.On(d)
	}
	f.kind = finding.Kind
	if finding.Closed {
		f.subject.Repaired = max(f.subject.Repaired, stats.InstantOf(finding.Ended))
	} else if f.judges(c.set) && !f.IsOpen(finding.Variant) {
		detected := stats.InstantOf(finding.Detected)
		f.add(finding.Variant).Last = detected
		f.Open(finding.Variant, finding, stats.Moment{At: stats.InstantOf(finding.Onset)}, stats.Moment{At: detected})
	}
}
