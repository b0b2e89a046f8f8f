package incident

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

const (
	// retention is how long, on the service's clock, late news can still correct a resolved incident.
	retention = time.Hour
	// repeatMemory is how long a device is remembered as a cause.
	repeatMemory = 90 * 24 * time.Hour
	// clearing is how long a finding stays open after its fault has stopped, with a sample to spare.
	clearing  = 2*time.Minute + 15*time.Second
	oneSample = 10 * time.Second
)

// Cluster is what the engine knows around the findings.
type Cluster interface {
	Kinds() kind.Catalog
	Timeline() *jobs.Timeline
	// NodeClock and RunClock are the newest times in a node's and a run's own events.
	NodeClock(node string) time.Time
	RunClock(run string) time.Time
	LastStep(run string) (int64, bool)
}

// record is a finding as its detector last reported it.
type record struct {
	ID      string        `cbor:"id,omitzero"`
	Finding event.Finding `cbor:"finding,omitzero"`
	// Run is the key of the run whose own detectors made it.
	Run string `cbor:"run,omitzero"`
	// Opened and Closed count reports, which orders the findings of a log with no clock.
	Opened int64 `cbor:"opened,omitzero"`
	Closed int64 `cbor:"closed,omitzero"`
	// Steps are how far each job had come.
	Steps map[string]int64 `cbor:"steps,omitzero"`
	// Abandoned is set when it was closed because its source is gone for good.
	Abandoned bool `cbor:"abandoned,omitzero"`
	// Settled is when, on the service's clock, its incident was first seen resolved.
	Settled time.Time `cbor:"settled,omitzero"`
}

// Correlator joins findings into incidents. It is plain data, and its zero value is ready.
type Correlator struct {
	Records []*record `cbor:"records,omitzero"`
	Reports int64     `cbor:"reports,omitzero"`
	// Blamed says when each device was the cause of an incident that is no longer held.
	Blamed map[string][]time.Time `cbor:"blamed,omitzero"`

	open map[string]*record
	ids  map[string]bool
}

// Report takes a finding when it opens, changes or ends. run is empty unless a job's detectors made it.
func (c *Correlator) Report(name string, f event.Finding, run string, cluster Cluster) {
	if c.open == nil {
		c.open, c.ids = map[string]*record{}, map[string]bool{}
		for _, r := range c.Records {
			c.ids[r.ID] = true
			if !r.Finding.Closed {
				c.open[r.key()] = r
			}
		}
	}
	spec := cluster.Kinds().Of(f.Kind)
	spec.Classify(&f)
	r := c.open[keyOf(f, run)]
	if f.Ongoing {
		if r != nil {
			r.Finding.Seen = f.Seen
		}
		return
	}
	c.Reports++
	spec.Word(&f)
	fresh := &record{Finding: presentable(f), Run: run, Opened: c.Reports}
	if r == nil {
		// A close with nothing open is a fault that came and went, unless its job's end has long since closed it.
		if f.Closed && run != "" && cluster.Timeline().Run(run) == nil {
			return
		}
		r = fresh
		r.ID = c.newID(name, r)
		c.Records = append(c.Records, r)
		c.open[r.key()], c.ids[r.ID] = r, true
	}
	r.Finding = fresh.Finding
	if f.Closed {
		r.Closed = c.Reports
		delete(c.open, r.key())
	}
	if r == fresh || !f.Closed {
		r.Steps = map[string]int64{}
		for _, touched := range r.track(cluster).runs {
			if step, ok := cluster.LastStep(touched.Key); ok {
				if f.Effect == event.Stalled && f.OnsetStep != nil {
					step = *f.OnsetStep // In a backlog, the step that ends a stall may be the one that shows it.
				}
				r.Steps[touched.Key] = step
			}
		}
	}
}

func (r *record) key() string { return keyOf(r.Finding, r.Run) }

// keyOf goes by the run, since a job's id may be reused.
func keyOf(f event.Finding, run string) string {
	f.Job = cmp.Or(run, f.Job)
	return f.Key()
}

// newID derives an id from what the finding is, so that a replay and a repeat after a crash agree on it.
func (c *Correlator) newID(cluster string, r *record) string {
	var step int64
	if r.Finding.OnsetStep != nil {
		step = *r.Finding.OnsetStep
	}
	id := Hash(cluster, r.key(), r.Finding.Onset.UnixMilli(), step)[:10]
	for c.ids[id] {
		id = Hash(id)[:10]
	}
	return id
}

// Rename gives the record at a place the id of the stored incident that it was recalled from.
func (c *Correlator) Rename(place int, id string) {
	if r := c.Records[place]; !c.ids[id] {
		r.ID, c.open = id, nil
	}
}

// Hash derives a short, stable id from its parts.
func Hash(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return hex.EncodeToString(sum[:12])
}

// Abandon closes the findings of a node or run that will not be heard from again.
func (c *Correlator) Abandon(node, run string) {
	for _, r := range c.Records {
		if f := &r.Finding; !f.Closed && r.Run == run && (run != "" || f.Node == node) {
			c.Reports++
			f.Closed, f.Ended, r.Closed, r.Abandoned = true, f.Detected, c.Reports, true
		}
	}
	c.open = nil
}

// Incidents works out the incidents as they now stand, in the order opened, with those that were
// merged into them. An incident that has been resolved for long enough is returned for the last time.
func (c *Correlator) Incidents(now time.Time, cluster Cluster) []Incident {
	all := make([]*tracked, len(c.Records))
	for i, r := range c.Records {
		all[i] = r.track(cluster)
	}
	var incidents []Incident
	blamed := map[string]int{}
	retired := map[*record]bool{}
	for _, findings := range group(all, cluster.Kinds()) {
		incident := describe(findings)
		culprit := incident.culprit()
		if culprit != "" {
			incident.Repeats = blamed[culprit] + c.blamedSince(culprit, incident.Opened.Add(-repeatMemory))
		}
		if settle(findings, incident.State == StateResolved, now) {
			for _, t := range findings {
				retired[t.record] = true
			}
			c.blame(culprit, incident.Opened)
		} else {
			blamed[culprit]++
		}
		incidents = append(incidents, incident)
		for _, t := range findings {
			if t.record.ID != incident.ID {
				incidents = append(incidents, Incident{ID: t.record.ID, MergedInto: incident.ID})
			}
		}
	}
	if len(retired) > 0 {
		c.Records = slices.DeleteFunc(c.Records, func(r *record) bool { return retired[r] })
		c.open = nil
	}
	return incidents
}

// settle reports whether an incident has been resolved for as long as it is kept.
func settle(findings []*tracked, resolved bool, now time.Time) bool {
	done := resolved
	for _, t := range findings {
		if !resolved {
			t.record.Settled = time.Time{}
		} else if t.record.Settled.IsZero() {
			t.record.Settled = now
		}
		done = done && now.Sub(t.record.Settled) > retention
	}
	return done
}

func (c *Correlator) blamedSince(device string, since time.Time) (n int) {
	for _, at := range c.Blamed[device] {
		if at.After(since) {
			n++
		}
	}
	return n
}

func (c *Correlator) blame(device string, at time.Time) {
	if device == "" {
		return
	}
	if c.Blamed == nil {
		c.Blamed = map[string][]time.Time{}
	}
	old := func(t time.Time) bool { return at.Sub(t) > repeatMemory }
	c.Blamed[device] = append(slices.DeleteFunc(c.Blamed[device], old), at)
	maps.DeleteFunc(c.Blamed, func(_ string, times []time.Time) bool { return old(times[len(times)-1]) })
}

// RunsInUse lists the runs that the timeline must keep for the incidents' sake.
func (c *Correlator) RunsInUse(cluster Cluster) map[string]bool {
	used := map[string]bool{}
	for _, r := range c.Records {
		t := r.track(cluster)
		runs := slices.Concat(t.runs, t.possible)
		// A fault that stands for months must not keep every job that ever met it.
		for _, run := range runs[:min(len(runs), maxJobs/10)] {
			used[run.Key] = true
		}
	}
	return used
}
