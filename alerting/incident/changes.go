package incident

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// A storm changes every second, and is worked out whole. So a component rests for restPerItem for each of its findings and their places,
// in whole seconds, which bounds its share of the engine's time.
const (
	restPerItem = 400 * time.Microsecond
	longestRest = 10 * time.Second
)

// Changes are the incidents that were worked out again.
type Changes struct {
	// Incidents are in the order opened, each followed by those that were merged into it.
	Incidents []Incident
	// Pasts are by id, for those that have one.
	Pasts map[string]*Past
	// Retired are the ids of those that have been resolved for so long that they will not change again.
	Retired []string
}

// touch has the record's component worked out again.
func (c *Correlator) touch(r *record) {
	if r.component != nil {
		c.touchComponent(r.component)
	}
}

func (c *Correlator) touchComponent(part *component) {
	if part == nil || part.stale {
		return
	}
	part.stale, c.stale = true, append(c.stale, part)
	for _, r := range part.records {
		r.Stale = true
	}
}

// RunChanged must follow each change to a run.
func (c *Correlator) RunChanged(run *jobs.Run) {
	for _, r := range c.byPlace[place{run: run.Key}] {
		c.touch(r)
	}
	for node := range run.Nodes {
		c.NodeChanged(node)
	}
}

// NodeChanged must follow each change to what the timeline knows of a node or its GPUs.
func (c *Correlator) NodeChanged(node string) {
	if short := hostlist.Short(node); c.byNode[short] != nil {
		c.moved[short] = true
	}
}

// NodeHeard must follow each move of a node's clock.
func (c *Correlator) NodeHeard(node string) {
	if len(c.byNode) == 0 {
		return
	}
	if short := hostlist.Short(node); c.byNode[short] != nil && !c.moved[short] {
		c.moved[short] = false
	}
}

// AllChanged must follow any other change to the cluster, such as of its kinds or of its nodes' names.
func (c *Correlator) AllChanged() { c.AllStale = true }

// Changes works out the incidents that may have changed. With flush, it works out all, and none rests.
func (c *Correlator) Changes(now time.Time, cluster Cluster, flush bool) (changes Changes) {
	c.ensureIndex(cluster)
	if c.AllStale || flush {
		c.AllStale = false
		for _, r := range c.Records {
			c.touch(r)
		}
	}
	c.recheck(cluster)
	all := c.takeStale(now, cluster, flush)
	if len(all) == 0 {
		return changes
	}
	for _, part := range c.connect(all) {
		items := 0
		for _, r := range part.records {
			items += 1 + len(r.places)
		}
		if rest := min(time.Duration(items)*restPerItem, longestRest).Truncate(time.Second); rest > 0 {
			part.rests = now.Add(rest)
		}
	}
	for _, t := range all {
		r := t.record
		r.Placed, r.Stale, r.Rests = t.placement(), false, r.component.rests
	}

	groups := groupLinked(all)
	incidents := make([]Incident, len(groups))
	for n, findings := range groups {
		incidents[n] = describe(findings)
	}
	c.countRepeats(groups, incidents)
	var retired []*record
	for n, findings := range groups {
		incident := &incidents[n]
		changes.Incidents, findings[0].record.unlisted = append(changes.Incidents, *incident), false
		for _, t := range findings[1:] {
			if !t.record.unlisted {
				changes.Incidents = append(changes.Incidents, Incident{ID: t.record.ID, MergedInto: incident.ID})
			}
		}
		if past := pastOf(findings); past != nil {
			if changes.Pasts == nil {
				changes.Pasts = map[string]*Past{}
			}
			changes.Pasts[incident.ID] = past
		}
		if incident.State == StateOpen {
			retired = append(retired, c.shelve(findings, incident, now, cluster)...)
		}
		if settle(findings, incident.State == StateResolved, now) {
			c.blame(culpritOf(incident, findings), incident.Opened)
			for _, t := range findings {
				retired = append(retired, t.record)
			}
		}
	}
	changes.Retired = c.retire(retired)
	return changes
}

// recheck finds the findings that news of a node has given other jobs, or another severity.
func (c *Correlator) recheck(cluster Cluster) {
	for node, closedToo := range c.moved {
		for r := range c.byNode[node] {
			if r.Stale || !closedToo && (r.Finding.Closed || r.Run != "") {
				continue
			}
			if r.trackAt(r.clock(cluster), cluster).placement() != r.Placed {
				c.touch(r)
			}
		}
	}
	clear(c.moved)
}

// takeStale takes apart the stale components that are not resting, and all that their findings or new ones may now be joined to.
// It returns their findings in the order opened, brought up to their sources' clocks and linked to their causes.
func (c *Correlator) takeStale(now time.Time, cluster Cluster, flush bool) (all []*tracked) {
	if len(c.stale)+len(c.loose) == 0 {
		return nil
	}
	s := search{c, cluster, map[place][]*tracked{}, map[*record]*tracked{}}
	// A rest that is longer than any can be is from before the clock was set back.
	resting := func(until time.Time) bool { return !flush && now.Before(until) && until.Sub(now) <= longestRest }
	var queue []*record
	var taken []*component
	take := func(part *component) {
		if part != nil && !part.taken {
			part.taken, taken, queue = true, append(taken, part), append(queue, part.records...)
		}
	}
	// A new finding that may belong to a resting component waits with it.
	c.loose = slices.DeleteFunc(c.loose, func(r *record) bool {
		if r.Rests.IsZero() {
			wait := func(part *component) {
				if part != nil && resting(part.rests) {
					r.Rests = event.Later(r.Rests, part.rests)
				}
			}
			t := r.trackAt(r.clock(cluster), cluster)
			s.linkable(t, wait)
			for _, k := range t.ties() {
				wait(c.byTie[k])
			}
		}
		if !resting(r.Rests) {
			queue = append(queue, r)
		}
		return !resting(r.Rests)
	})
	for _, part := range c.stale {
		if !resting(part.rests) {
			take(part)
		}
	}
	// Causes decide ties, which may lead to more findings, and so to another round.
	for len(all) < len(queue) {
		for _, t := range all {
			t.cause, t.leader, t.tied = nil, nil, nil
		}
		for len(all) < len(queue) {
			r := queue[len(all)]
			t := r.trackNow(now, cluster)
			all = append(all, t)
			s.linkable(t, take)
		}
		slices.SortFunc(all, func(a, b *tracked) int { return cmp.Compare(a.record.Opened, b.record.Opened) })
		linkCauses(all, cluster.Kinds())
		for _, t := range all {
			for _, k := range t.ties() {
				take(c.byTie[k])
			}
		}
	}
	for _, part := range taken {
		for _, k := range part.ties {
			delete(c.byTie, k)
		}
	}
	c.stale = slices.DeleteFunc(c.stale, func(part *component) bool { return part.taken })
	return all
}

// retire drops some records, and returns the ids under which they were listed. What they were tied to is worked out again without them.
func (c *Correlator) retire(records []*record) (ids []string) {
	if len(records) == 0 {
		return nil
	}
	parts := map[*component]bool{}
	for _, r := range records {
		parts[r.component], r.component = true, nil
		c.fileByNode(r, nil)
		c.fileByPlace(r, nil)
		c.touchBlaming(c.fileCulprit(r, ""), nil)
		if delete(c.ids, r.ID); c.open[r.key()] == r {
			delete(c.open, r.key())
		}
		if !r.unlisted {
			ids = append(ids, r.ID)
		}
	}
	gone := func(r *record) bool { return !c.ids[r.ID] }
	c.Records = slices.DeleteFunc(c.Records, gone)
	for part := range parts {
		part.records = slices.DeleteFunc(part.records, gone)
		c.touchComponent(part)
	}
	return ids
}
