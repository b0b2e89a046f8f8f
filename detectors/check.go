package detectors

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// check is one event being judged, with what is known of its subject.
type check struct {
	settings *DeviceSettings
	event    *event.Event
	report   Report
	node     *Node
	// device is nil when the subject is the node itself.
	device *device
	family event.Family
	now    instant
	feed   uint8
	gap    time.Duration
}

// fault is an episode under a name that is unique to its subject.
type fault struct {
	Kind    event.Kind
	Name    string
	Episode episode
}

// faults holds only the episodes under way, so a healthy device pays nothing for them.
type faults []fault

const maxFaults = 64

func (fs faults) find(kind event.Kind, name string) *episode {
	for i := range fs {
		if fs[i].Kind == kind && fs[i].Name == name {
			return &fs[i].Episode
		}
	}
	return nil
}

// sweep forgets the episodes that are over.
func (fs *faults) sweep() {
	*fs = slices.DeleteFunc(*fs, func(f fault) bool { return !f.Episode.active() })
}

func (c *check) faults() *faults {
	if c.device == nil {
		return &c.node.Faults
	}
	return &c.device.Faults
}

// onNode is the same check with the whole node as its subject.
func (c *check) onNode() check {
	whole := *c
	whole.device = nil
	return whole
}

func (c *check) reading() reading { return reading{at: c.now, feed: c.feed, gap: c.gap} }

// atOnce is the sighting of a gauge.
func (c *check) atOnce() sighting { return sighting{now: c.now, began: c.now, gap: c.gap} }

// over is the sighting of a rate. Within a long span the change came, at the best guess, half way.
func (c *check) over(span time.Duration) sighting {
	const short = 10 * time.Second
	at := sighting{now: c.now, began: c.now, covers: min(span, short), gap: max(c.gap, span)}
	if span > 2*short {
		at.began = c.now.add(-span / 2)
	}
	return at
}

// judge passes a verdict to the subject's episode of that kind and name, and opens what describe returns
// when a finding is due. It returns the episode while one is under way, good until the next call.
func (c *check) judge(kind event.Kind, name string, v verdict, at sighting, need proof, describe func() event.Finding) *episode {
	all := c.faults()
	p := all.find(kind, name)
	if p == nil {
		if v != verdictBad || len(*all) >= maxFaults {
			return nil
		}
		*all = append(*all, fault{Kind: kind, Name: name})
		p = &(*all)[len(*all)-1].Episode
	}
	if p.step(v, at, need, c.report) {
		f := describe()
		f.Kind, f.Node, f.Family = kind, c.node.Name, c.family
		if c.device != nil {
			f.Device, f.UUID = c.device.Name, c.device.UUID
		}
		if f.Severity == "" {
			f.Severity = event.Warning
		}
		p.open(f, at.now, c.report)
	}
	if !p.active() {
		all.sweep()
		return nil
	}
	return p
}

// ease passes a clear verdict.
func (c *check) ease(kind event.Kind, name string, at sighting) {
	c.judge(kind, name, verdictClear, at, proof{}, nil)
}

// isOpen reports whether the subject has that finding open.
func (c *check) isOpen(kind event.Kind, name string) bool {
	p := c.faults().find(kind, name)
	return p != nil && p.Finding != nil
}

// usual reads a baseline that stands still while the subject's episode is under way.
func (c *check) usual(b *baseline, kind event.Kind, name string) (float64, bool) {
	if c.faults().find(kind, name) != nil {
		b.hold(c.now)
	} else {
		b.age(c.now)
	}
	return b.usual()
}

// subject names the device for a headline: "GPU 1 on n01".
func (c *check) subject(noun string) string { return noun + " " + c.device.Name + c.where() }

func (c *check) where() string {
	if c.node.Name == "" {
		return ""
	}
	return " on " + c.node.Name
}

// spoken rounds a number of seconds to what a person would say.
func spoken(seconds float64) string {
	return inWords(time.Duration(min(seconds, 1e9) * float64(time.Second)))
}

// readCounter passes the event's value of a signal, if it has one, to its counter.
func (c *check) readCounter(count *counter, s event.Signal) (growth float64, known bool) {
	total, ok := c.event.Values.Get(s)
	if !ok {
		return 0, false
	}
	return count.read(s, total, c.reading())
}
