package action

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

const (
	// gather is how long a drain waits for other nodes to show the same. Each that does begins it anew, up to longestGather.
	gather, longestGather = 30 * time.Second, 2 * time.Minute
	// atOnce is how close together the faults of many nodes point at one cause.
	atOnce = 5 * time.Minute
	// schedulerLag is how long the scheduler may take to show a drain.
	schedulerLag   = 5 * time.Minute
	maxReasonBytes = 200
)

// blamesNode reports whether a finding shows a fault of its node itself, which is what caused the incident.
func blamesNode(inc *incident.Incident, f *event.Finding) bool {
	cause := &inc.Findings[0]
	ofNode := func(f *event.Finding) bool {
		return f.Job == "" && f.Node != "" && !f.OwnFault && f.Blame == event.BlameCluster && (f.Family != event.FamilyStorage || f.OnLocalDisk())
	}
	return ofNode(f) && f.Severity != event.Info && !f.Ending.Withdraws() && ofNode(cause) && (f.Node == cause.Node || f.Kind == cause.Kind)
}

// leavesUsable reports whether a finding is of an Xid that calls for no reset. A program can cause many of those, as with a damaged video.
func leavesUsable(f *event.Finding) bool {
	return (f.Signal == event.GPUXid || f.Signal == event.GPUSXid) && f.Needs == ""
}

func (r *Round) drains(inc *incident.Incident) (findings []*event.Finding) {
	for n := range inc.Findings {
		if f := &inc.Findings[n]; !f.Closed && slices.Contains(r.Settings.Drain.Kinds, f.Kind) && blamesNode(inc, f) && !leavesUsable(f) {
			findings = append(findings, f)
		}
	}
	return findings
}

func (r *Round) considerNodes(inc *incident.Incident) {
	for _, f := range r.drains(inc) {
		earlier := r.ofNode(f.Node)
		// What else goes wrong on a node that is still out of service belongs to the same visit.
		if last := len(earlier) - 1; last >= 0 && earlier[last].decided() && r.keepsOut(earlier[last], r.Now) && !f.Detected.Before(earlier[last].Found) {
			earlier[last].Through = event.Later(earlier[last].Through, f.Detected)
		}
		r.call(inc, f, earlier, event.ActRecord{Act: event.ActDrain, Node: f.Node}, f.Detected, gather)
	}
}

func (r *Round) ofNode(node string) []*act {
	r.of("")
	return slices.DeleteFunc(slices.Clone(r.byNode[hostlist.Short(node)]), func(a *act) bool { return r.Timeline().Name(a.Node) != node })
}

// prolongGather has the drains that are still waiting wait for the last of them.
func (r *Round) prolongGather() {
	var last time.Time
	for _, a := range r.open {
		if a.Act == event.ActDrain && !a.decided() {
			last = event.Later(last, a.Seen)
		}
	}
	for _, a := range r.open {
		if a.Act == event.ActDrain && !a.decided() && !last.After(a.Due) {
			a.Due = a.Seen.Add(min(last.Sub(a.Seen)+gather, longestGather))
		}
	}
}

// keepsOut reports whether a drain's node is still out of service or, after a dry run, would be.
func (r *Round) keepsOut(a *act, now time.Time) bool {
	switch {
	case !a.decided() || !a.Counts():
		return false
	case a.Status == event.ActDryRun:
		_, open := r.findings(a, r.drains)
		return len(open) > 0
	}
	switch status := r.Timeline().History(a.Node).Now(); status.State {
	case "":
		_, open := r.findings(a, r.drains)
		return len(open) > 0 || a.Status == ""
	case event.NodeUp:
		return status.At.Before(a.At) && now.Sub(a.At) < schedulerLag
	}
	return true
}

// many is how many nodes must fail together for the fault to be in what they share.
func (r *Round) many() int {
	return max(2, min(r.Settings.Drain.ManyNodes, (r.Timeline().NodeCount()+1)/2))
}

func (r *Round) decideDrain(a *act, request *Request) bool {
	a.Node = r.Timeline().Name(a.Node)
	inc, findings := r.findings(a, func(inc *incident.Incident) []*event.Finding {
		return slices.DeleteFunc(r.drains(inc), func(f *event.Finding) bool { return f.Node != a.Node })
	})
	if len(findings) == 0 {
		return false
	}
	f := findings[0]
	a.Kind = f.Kind
	a.Why = cmp.Or(r.outOfService(a), a.backlog(longestGather), r.Forbids(inc, []event.Kind{f.Kind, inc.Cause.Kind}, nil, a.Node))
	if a.Why == "" {
		a.Why = r.overLimit(a)
	}
	request.Incident, request.Node = inc.ID, a.Node
	request.Reason = incident.Plain("jobwatch "+inc.ID+": "+f.Headline, maxReasonBytes)
	return true
}

// outOfService says why the node is not for jobwatch to drain, if the scheduler or an operator has dealt with it since the fault.
func (r *Round) outOfService(a *act) string {
	var status event.NodeStatus
	resumed := false
	for _, change := range r.Timeline().History(a.Node) {
		if !change.Since.After(a.At) {
			resumed = change.State == event.NodeUp && (resumed || status.State != "" && status.State != event.NodeUp && change.Since.After(a.Through))
			status = change.NodeStatus
		}
	}
	if resumed {
		return "it was returned to service after the fault"
	}
	return words.If(status.State != "" && status.State != event.NodeUp, "it was already out of service (%s)", status)
}

// overLimit says which limit one more drain would pass, if any.
func (r *Round) overLimit(a *act) string {
	s, size := &r.Settings.Drain, r.Timeline().NodeCount()
	failing, out, lastHour := map[string]bool{}, map[string]bool{}, 0
	for _, other := range r.of("") {
		if other.Through.Sub(a.Through).Abs() <= atOnce {
			if failing[other.Node] = true; len(failing) >= r.many() {
				return fmt.Sprintf("%d or more of the cluster's %d nodes failed at once, which points at a cause that they share", len(failing), size)
			}
		}
	}
	for _, other := range r.of("") {
		if other == a || !other.decided() || !other.Counts() {
			continue
		}
		if a.At.Sub(other.At) < time.Hour {
			lastHour++
		}
		if r.keepsOut(other, a.At) {
			out[other.Node] = true
		}
	}
	switch {
	case lastHour >= s.PerHour:
		return "the limit of " + words.Count(s.PerHour, "drain") + " an hour was reached"
	case len(out) >= max(1, int(s.MaxShare*float64(size))):
		return fmt.Sprintf("jobwatch has drained %d of the cluster's %d nodes, and its limit is a share of %.0f%%", len(out), size, 100*s.MaxShare)
	}
	return ""
}
