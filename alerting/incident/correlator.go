package incident

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

const (
	// retention is how long, on the service's clock, late news can still correct a resolved incident.
	retention = time.Hour
	// clearing is how long a finding stays open after its fault has stopped, with a sample to spare.
	clearing  = 2*time.Minute + 15*time.Second
	oneSample = 10 * time.Second
)

// Cluster is what the engine knows around the findings.
type Cluster interface {
	Kinds() kind.Catalog
	Timeline() *jobs.Timeline
	// NodeClock is the newest time in a node's own events.
	NodeClock(node string) time.Time
	// RunClock is the newest time in a run's own events, and in those that would have shown new work.
	RunClock(run string) (heard, watched time.Time)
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
	// Steps are how far each job has come or, once the finding is closed, had come by then.
	Steps map[string]int64 `cbor:"steps,omitzero"`
	// Abandoned is set when it was closed because its source is gone for good.
	Abandoned bool `cbor:"abandoned,omitzero"`
	// Settled is when, on the service's clock, the last of its incident's findings was first seen resolved.
	Settled time.Time `cbor:"settled,omitzero"`
	// AsOf is the time of its source up to which it has been worked out, while it is open.
	AsOf time.Time `cbor:"as_of,omitzero"`
	// WaitingSince is when, on the service's clock, a wait was first worked out, and Waited how much later the last Refresh was.
	WaitingSince time.Time     `cbor:"waiting_since,omitzero"`
	Waited       time.Duration `cbor:"waited,omitzero"`
	// Placed is its placement when it was last worked out, and zero before the first time.
	Placed uint64 `cbor:"placed,omitzero"`
	// Stale is set when its component must be worked out again, which is not before Rests.
	Stale bool      `cbor:"stale,omitzero"`
	Rests time.Time `cbor:"rests,omitzero"`
	// Culprit is the device that caused the incident for which this record stands.
	Culprit string `cbor:"culprit,omitzero"`
	// FalseAlarm is set while that incident counts as one for the operators, which clears its device.
	FalseAlarm bool `cbor:"false_alarm,omitzero"`
	// Shelved says when the runs ended that a device's finding has left to a Past, which may be another record's.
	Shelved map[string]time.Time `cbor:"shelved,omitzero"`
	Past    *Past                `cbor:"past,omitzero"`

	component *component
	// nodes and places are those that it is filed under.
	nodes  []string
	places []place
	// shelved are the runs of Shelved, in the timeline's order. Comparing pointers saves looking each up.
	shelved []*jobs.Run
	// unlisted is set while it is known never to have stood for an incident, so that nobody has its id.
	unlisted bool
}

// Correlator joins findings into incidents. It is plain data, and its zero value is ready.
type Correlator struct {
	Records []*record `cbor:"records,omitzero"`
	Reports int64     `cbor:"reports,omitzero"`
	// Blamed says when each device was the cause of an incident that is no longer held.
	Blamed map[string][]time.Time `cbor:"blamed,omitzero"`

	// AllStale is set when every incident must be worked out again.
	AllStale bool `cbor:"all_stale,omitzero"`

	lookups
}

// Report takes a finding when it opens, changes or ends. run is empty unless a job's detectors made it.
func (c *Correlator) Report(name string, f event.Finding, run string, cluster Cluster) {
	c.ensureIndex(cluster)
	spec := cluster.Kinds().Of(f.Kind)
	spec.Classify(&f)
	r := c.open[keyOf(f, run)]
	if f.Ongoing {
		if r != nil {
			r.Finding.Seen = f.Seen
			c.NodeHeard(f.Node)
		}
		return
	}
	c.Reports++
	spec.Word(&f)
	fresh := &record{Finding: presentable(f), Run: run, Opened: c.Reports, unlisted: true}
	if r == nil {
		// A close with nothing open is a fault that came and went, unless its job's end has long since closed it.
		if f.Closed && run != "" && cluster.Timeline().Run(run) == nil {
			return
		}
		r = fresh
		r.ID = c.newID(name, r)
		c.Records, c.loose = append(c.Records, r), append(c.loose, r)
		c.open[r.key()], c.ids[r.ID] = r, true
	}
	r.Finding = fresh.Finding
	c.touch(r)
	if f.Closed {
		r.Closed = c.Reports
		delete(c.open, r.key())
	}
	r.noteSteps(r.trackAt(r.clock(cluster), cluster).runs, cluster)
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
		delete(c.ids, r.ID)
		r.ID, c.ids[id], r.unlisted = id, true, false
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
			if run != "" {
				f.Ending = event.EndingUnheard
				f.Ended = event.Later(f.Detected, r.AsOf) // It was seen to last until the job was last heard from.
			}
			delete(c.open, r.key())
			c.touch(r)
		}
	}
}

// Incidents works out every incident from nothing, in the order opened, and changes nothing. It is the
// reference for Changes, which must have given the same. It is false while Changes has work left.
func (c *Correlator) Incidents(cluster Cluster) (incidents []Incident, current bool) {
	all := make([]*tracked, len(c.Records))
	for i, r := range c.Records {
		all[i] = r.track(cluster)
	}
	earlier := map[string]int{}
	for _, findings := range group(all, cluster.Kinds()) {
		incident := describe(findings)
		if culprit := culpritOf(&incident, findings); culprit != "" {
			incident.Repeats = earlier[culprit] + c.blamedSince(culprit, incident.Opened.Add(-repeatMemory))
			earlier[culprit]++
		}
		incidents = append(incidents, incident)
	}
	return incidents, len(c.stale)+len(c.loose) == 0 && !c.AllStale
}

// settle reports whether an incident has been resolved for as long as it is kept.
func settle(findings []*tracked, resolved bool, now time.Time) bool {
	var last time.Time
	for _, t := range findings {
		last = event.Later(last, cmp.Or(t.record.Settled, now))
	}
	if !resolved {
		last = time.Time{}
	}
	for _, t := range findings {
		t.record.Settled = last
	}
	return findings[0].record.expired(now)
}

// expired goes by whole minutes, at which every Refresh looks, so that an incident retires at the same time whatever else is worked out.
func (r *record) expired(now time.Time) bool {
	return !r.Settled.IsZero() && now.Truncate(slowRefresh).Sub(r.Settled) > retention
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
