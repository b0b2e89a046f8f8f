package metrics

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// total joins the parts that give one signal of one device at one rank.
type total struct {
	device  *device
	signal  event.Signal
	rank    int
	parts   int
	emitted bool
	tally
}

// tally is a total's state within one scrape.
type tally struct {
	seen, line     int
	value, divisor float64
	// anyPart says that some parts are enough, as for the largest of a GPU's clocks.
	anyPart        bool
	summed         bool
	canPin, pinned bool
}

// totalOf finds or makes the rule's total. They are kept in order of signal and rank.
func (d *device) totalOf(r *rule) *total {
	i, found := slices.BinarySearchFunc(d.totals, r, func(t *total, r *rule) int {
		return cmp.Or(cmp.Compare(t.signal, r.signal), cmp.Compare(t.rank, r.rank))
	})
	if !found {
		d.totals = slices.Insert(d.totals, i, &total{device: d, signal: r.signal, rank: r.rank})
	}
	return d.totals[i]
}

func (d *device) hasParts() bool {
	return slices.ContainsFunc(d.totals, func(t *total) bool { return t.parts > 0 })
}

// emit turns one scrape into events.
func (t *target) emit(millis int64, node string, file ingest.File, sink ingest.Sink) {
	s := t.scrapes[millis]
	delete(t.scrapes, millis)
	t.waiting -= len(s.readings)
	t.round++

	var touched []*device
	holders := map[string][]*device{}
	for _, r := range s.readings {
		if r.part.round == t.round {
			continue
		}
		r.part.round = t.round
		d := r.part.total.device
		if r.part.rule == nil {
			holders[r.part.which] = append(holders[r.part.which], d)
			continue
		}
		if d.round != t.round {
			d.round, touched = t.round, append(touched, d)
		}
		r.part.count(r.value, r.line)
	}

	base := event.Event{Node: node}
	if millis != 0 {
		base.Time = time.UnixMilli(millis).UTC()
	}
	for _, job := range slices.Sorted(maps.Keys(holders)) {
		emitHolding(base, job, holders[job], sink)
	}
	t.emitDevices(base, touched, file, sink)
}

// emitDevices emits one event per device. An NFS export and its mount point are one.
func (t *target) emitDevices(e event.Event, devices []*device, file ingest.File, sink ingest.Sink) {
	name := func(d *device) string { return cmp.Or(t.mounts[d.device], d.device) }
	order := func(a, b *device) int { return cmp.Or(cmp.Compare(name(a), name(b)), cmp.Compare(a.family, b.family)) }
	slices.SortStableFunc(devices, order)
	for i, d := range devices {
		values, line := d.takeValues()
		for _, v := range e.Values {
			values.Set(v.Signal, v.Number)
		}
		e.Values = values
		if i+1 < len(devices) && order(d, devices[i+1]) == 0 {
			continue
		}
		e.Source, e.Device, e.UUID, e.Model = d.source, name(d), d.uuid, d.model
		readings.Emit(e, file, line, sink)
		e.Values = nil
	}
}

func emitHolding(e event.Event, job string, devices []*device, sink ingest.Sink) {
	e.Type, e.Job, e.Source = event.TypeHolding, job, devices[0].source
	for _, d := range devices {
		e.GPUs = append(e.GPUs, d.device)
	}
	slices.Sort(e.GPUs)
	// Saved text may name no node. The holding is then invalid, and is left out.
	if e.Validate() == nil {
		sink.Emit(e)
	}
}

// count adds the part's value to its total, unless it is a blank.
func (p *part) count(raw float64, line int) {
	r, t := p.rule, p.total
	if math.IsNaN(raw) || r.exporter.blank != nil && r.exporter.blank(raw) {
		return
	}
	if r.pinned != nil {
		t.canPin = true
		if r.pinned(raw) {
			t.pinned = true
			return
		}
	}
	value := scaled(raw, r.scale)
	if r.convert != nil {
		value = r.convert(raw, p.previous)
	}
	p.previous = raw
	if math.IsNaN(value) {
		return
	}
	if math.IsNaN(p.offset) {
		p.offset = value
	} else if value < p.offset {
		p.offset = 0
	}
	t.seen, t.line = t.seen+1, line
	switch r.join {
	case joinSum:
		t.value, t.summed = t.value+value-p.offset, true
	case joinDivisor:
		t.divisor += value
	case joinLargest:
		t.value, t.anyPart = max(t.value, value), !r.signal.Counter()
	case joinBits:
		t.value = float64(int(t.value) | int(value))
	}
}

// scaled divides where it can, so that 57% is 0.57 and not 0.5700000000000001.
func scaled(value, scale float64) float64 {
	if scale > 0 && scale < 1 {
		return value / math.Round(1/scale)
	}
	return value * cmp.Or(scale, 1)
}

// takeValues returns the signals that are complete in this scrape, and the line of the first impossible one. It clears the tallies.
func (d *device) takeValues() (values event.Values, line int) {
	values = make(event.Values, 0, len(d.totals))
	var canPin, pinned bool
	var settled event.Signal
	for _, t := range d.totals {
		now := t.tally
		t.tally = tally{}
		canPin, pinned = canPin || now.canPin, pinned || now.pinned
		if t.signal == settled || t.parts == 0 {
			continue
		}
		value, whole := now.value, now.seen > 0 && (now.seen >= t.parts || now.anyPart)
		if dividedSignals[t.signal] {
			value, whole = value/now.divisor, whole && now.divisor > 0 && now.summed
		}
		// A counter never falls back to a lower-ranked metric for one scrape, because the two start from different values.
		if whole || t.emitted && t.signal.Counter() {
			settled = t.signal
		}
		if whole {
			t.emitted, values = true, append(values, event.Value{Signal: t.signal, Number: value})
			if line == 0 && !t.signal.Possible(value) {
				line = now.line
			}
		}
	}
	if canPin {
		values.Set(event.NetSaturated, ingest.Flag(pinned))
	}
	return values, line
}
