package metrics

import (
	"math"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

type targetKey struct{ instance, host string }

// target is one exporter: the series that it is known to have, and its scrapes that wait to be emitted.
type target struct {
	targetKey
	uname string
	// mounts gives the mount point of each NFS export, because mountstats' series name only the export.
	mounts map[string]string

	devices map[deviceKey]*device
	parts   map[partKey]*part
	scrapes map[int64]*scrape
	waiting int
	// round counts the emitted scrapes. Parts and devices store it to show that the current scrape has reached them.
	round int
	swept int64
	// lastSampleAt and lastNewSeriesAt are when the last sample and the last new series arrived. Zero means since the last flush, which sets them.
	lastSampleAt, lastNewSeriesAt time.Time
}

type deviceKey struct {
	name   string
	family event.Family
}

type device struct {
	place
	family event.Family
	source string
	totals []*total
	round  int
}

// partKey identifies a part of a signal or, with no rule, a job's hold on a device.
type partKey struct {
	rule          *rule
	device, which string
}

// part is one series, or several that are copies of each other.
type part struct {
	partKey
	total *total
	// last is the time of the latest sample. stale is set if that was Prometheus's stale marker.
	last  int64
	stale bool
	// offset is the first value of a counter that joined a sum already under way. It is NaN until that value comes.
	offset   float64
	previous float64
	round    int
}

type scrape struct {
	readings []reading
	arrived  time.Time
}

type reading struct {
	part  *part
	value float64
	line  int
}

func (t *target) add(r *rule, labels Labels, samples []Sample, line int) {
	if r.only != nil && !r.only(labels) {
		return
	}
	at := r.place(labels)
	if at.device == "" {
		return
	}
	if r.signal == event.FSSize && strings.HasPrefix(labels.get("fstype"), "nfs") {
		t.noteMount(labels.get("device"), at.device)
	}
	key := partKey{rule: r, device: at.device}
	for _, name := range r.by {
		key.which += labels.get(name) + "\x00"
	}
	p := t.parts[key]
	if p == nil {
		p = t.newPart(key, at)
	}
	if d := p.total.device; at.uuid != "" && at.uuid != d.uuid {
		d.place = at
	}
	t.record(p, samples, line)
	// A MIG instance's series repeat the whole card's readings with the job's label, but the job holds only the instance.
	if job := labels.get(r.exporter.jobLabel); job != "" && (labels.get("GPU_I_ID") == "" || at.uuid == "") {
		key = partKey{device: at.device, which: job}
		if t.parts[key] == nil {
			t.parts[key] = &part{partKey: key, total: &total{device: p.total.device}, last: math.MinInt64}
		}
		t.record(t.parts[key], samples, line)
	}
}

// noteMount keeps an export's alphabetically first mount point, so that the choice does not depend on the order of arrival.
func (t *target) noteMount(export, mountPoint string) {
	if known := t.mounts[export]; known == "" || mountPoint < known {
		t.mounts[export] = mountPoint
	}
}

func (t *target) newPart(key partKey, at place) *part {
	where := deviceKey{at.device, key.rule.signal.Family()}
	d := t.devices[where]
	if d == nil {
		d = &device{place: at, family: where.family, source: key.rule.exporter.source}
		t.devices[where] = d
	}
	p := &part{partKey: key, total: d.totalOf(key.rule), last: math.MinInt64, previous: math.NaN()}
	p.total.parts++
	if p.total.emitted && p.total.parts > 1 && key.rule.join == joinSum && key.rule.signal.Counter() {
		p.offset = math.NaN()
	}
	t.parts[key], t.lastNewSeriesAt = p, time.Time{}
	return p
}

func (t *target) record(p *part, samples []Sample, line int) {
	for _, s := range samples {
		if math.Float64bits(s.Value) == staleBits {
			// When a label changes, the old series ends at the time at which its successor begins.
			if s.Millis > p.last {
				p.last, p.stale = s.Millis, true
			}
			continue
		}
		// A series comes in order, so one that goes far back had a sample from the future.
		if s.Millis >= p.last || s.Millis < p.last-event.Leap.Milliseconds() {
			p.last, p.stale = s.Millis, false
		}
		at := t.scrapes[s.Millis]
		if at == nil {
			at = &scrape{}
			t.scrapes[s.Millis] = at
		}
		at.readings = append(at.readings, reading{p, s.Value, line})
		t.waiting++
	}
}

// settledUntil is the time up to which no more samples are expected. Each series comes in order,
// so that is the time that the slowest has reached.
func (t *target) settledUntil(now time.Time) int64 {
	if t.lastSampleAt.IsZero() {
		t.lastSampleAt = now
	}
	if t.lastNewSeriesAt.IsZero() {
		t.lastNewSeriesAt = now
	}
	overdue := int64(math.MinInt64)
	for millis, s := range t.scrapes {
		if s.arrived.IsZero() {
			s.arrived = now
		}
		if now.Sub(s.arrived) >= missingWait {
			overdue = max(overdue, millis)
		}
	}
	if len(t.scrapes) == 0 || now.Sub(t.lastNewSeriesAt) < newSeriesWait {
		return overdue
	}
	reached := int64(math.MaxInt64)
	for _, p := range t.parts {
		// A series that has missed an overdue scrape is not waited for again until it returns.
		p.stale = p.stale || p.last < overdue
		if !p.stale {
			reached = min(reached, p.last)
		}
	}
	return max(reached, overdue)
}

// forget drops the series that have been gone for long, so that memory stays flat as jobs and mounts come and go.
func (t *target) forget(millis int64) {
	if max(millis-t.swept, t.swept-millis) < forgetAfter.Milliseconds() {
		return
	}
	t.swept = millis
	for key, p := range t.parts {
		if millis-p.last < forgetAfter.Milliseconds() {
			continue
		}
		delete(t.parts, key)
		if p.rule == nil {
			continue
		}
		p.total.parts--
		if !p.total.device.hasParts() {
			delete(t.devices, deviceKey{p.device, p.rule.signal.Family()})
		}
	}
}
