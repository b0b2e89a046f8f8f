package incident

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// cutActions keeps what was done to the view's jobs. Of drains it keeps only the fact, for the nodes that its findings name.
func (i *Incident) cutActions() {
	whole := i.Actions
	i.Actions = nil
	for _, a := range whole {
		if a.Run != "" && slices.ContainsFunc(i.Jobs, func(job Job) bool { return job.Run == a.Run }) {
			i.Actions = append(i.Actions, a)
		} else if a.Act == event.ActDrain && a.Status == event.ActDone && slices.ContainsFunc(i.Findings, func(f event.Finding) bool { return f.Node == a.Node }) {
			a.Why = ""
			i.Actions = append(i.Actions, a)
		}
	}
}

// EndedBy returns the act by which jobwatch ended every one of the incident's jobs, or else nothing.
func (i *Incident) EndedBy() (act event.Act) {
	for _, job := range i.Jobs {
		at := slices.IndexFunc(i.Actions, func(a event.ActRecord) bool { return a.Run == job.Run && a.Ended() })
		if at < 0 {
			return ""
		}
		if act != "" && act != i.Actions[at].Act {
			act = event.ActStop
		} else {
			act = i.Actions[at].Act
		}
	}
	return act
}

// HasAction reports whether an act on a run was called for, whatever came of it.
func (i *Incident) HasAction(run string) bool {
	return slices.ContainsFunc(i.Actions, func(a event.ActRecord) bool { return a.Run == run })
}

// DrainFailed reports whether a node that was to be drained is still in service.
func (i *Incident) DrainFailed() bool {
	return slices.ContainsFunc(i.Actions, func(a event.ActRecord) bool { return a.Act == event.ActDrain && a.Status == event.ActFailed })
}

// Deed sums up the drains, or else the acts on jobs, in a word or two: "requeued", "not drained". A failure goes first.
func (i *Incident) Deed(drains bool) string {
	for _, status := range []event.ActStatus{event.ActFailed, event.ActDone, event.ActHeld} {
		for _, a := range i.Actions {
			switch {
			case a.Status != status || drains != (a.Act == event.ActDrain):
			case status == event.ActFailed:
				return string(a.Act) + " failed"
			case a.Act == event.ActExec:
			case status == event.ActDone:
				return a.Act.Past()
			default:
				return "not " + a.Act.Past()
			}
		}
	}
	return ""
}
