package incident

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// NodeDied reports whether the cause is a node that took its jobs down with it.
func (i *Incident) NodeDied() bool { return i.CausedBy(event.Crashed) && i.Findings[0].Job == "" }

// JobLostNode reports whether all that is known of the cause is that a job lost one of its nodes.
func (i *Incident) JobLostNode() bool {
	return i.CausedBy(event.Crashed) && event.ErrorClass(i.Findings[0].Variant) == event.ClassNodeFailure
}

// sharedNode is the only node that all the crashed jobs have in common, or empty.
func (i *Incident) sharedNode() string {
	shared := slices.Clone(i.Findings[0].Nodes)
	for n := range i.Findings {
		if f := &i.Findings[n]; f.Kind == i.Findings[0].Kind && len(f.Nodes) > 0 && len(f.Nodes) < event.MaxFindingNodes {
			shared = slices.DeleteFunc(shared, func(node string) bool { return !slices.Contains(f.Nodes, node) })
		}
	}
	if len(shared) != 1 {
		return ""
	}
	return shared[0]
}

// OutOfService reports whether the cause was closed only because its node was taken out of service.
func (i *Incident) OutOfService() bool {
	return len(i.Findings) > 0 && i.Findings[0].Ending == event.EndingOutOfService
}

// followNode has an incident end as its node fares, where that has died or been cleared. That its jobs ended is the outcome only for their owners.
func (i *Incident) followNode() {
	switch cause := &i.Findings[0]; {
	case i.Outcome != OutcomeJobEnded || cause.Job != "":
	case cause.Ending.Withdraws():
		i.Outcome = OutcomeWithdrawn
	case i.NodeDied() && cause.Ending != "":
		i.Outcome = OutcomeUnknown
	case i.NodeDied():
		i.Outcome = OutcomeRecovered
	}
}

// Nodes lists in order where the cause's kind was found. For a crash that names no node, those are all its job's.
func (i *Incident) Nodes() []string {
	nodes := []string{i.Cause.Node}
	for n := range i.Findings {
		if f := &i.Findings[n]; f.Kind == i.Findings[0].Kind && f.Node != "" {
			nodes = append(nodes, f.Node)
		} else if f.Kind == i.Findings[0].Kind {
			nodes = append(nodes, f.Nodes...)
		}
	}
	slices.Sort(nodes)
	return slices.DeleteFunc(slices.Compact(nodes), func(node string) bool { return node == "" })
}

// NodesOf lists in order the nodes that the findings of one of its jobs name.
func (i *Incident) NodesOf(job Job) (nodes []string) {
	for _, place := range job.Findings {
		if node := i.Findings[place].Node; node != "" {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// withoutNode is a device's finding as it is told to jobs that may have met the same fault on another node.
func withoutNode(f event.Finding) event.Finding {
	headline := "One of its nodes is among many with " + string(f.Kind)
	if f.Subject != "" {
		headline = f.Subject + " " + f.Predicate
	}
	return event.Finding{
		Kind: f.Kind, Severity: f.Severity, Variant: f.Variant, Effect: f.Effect, Blame: f.Blame, Family: f.Family, Device: f.Device, Signal: f.Signal,
		Onset: f.Onset, Detected: f.Detected, Ended: f.Ended, Closed: f.Closed, Headline: headline,
	}
}
