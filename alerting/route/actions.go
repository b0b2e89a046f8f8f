package route

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// SilencesAct reports whether a silence forbids acting on a run, or with none on a node. It errs toward doing nothing: it is
// enough that the silence names one of the kinds, and one of the nodes. One that mutes a single recipient or person forbids nothing.
// inc is nil for an act that no incident calls for.
func (r *Router) SilencesAct(inc *incident.Incident, kinds []event.Kind, run *jobs.Run, node string) bool {
	var id string
	var ids []string
	var job incident.Job
	nodes := []string{node}
	if run != nil {
		ids, nodes = idsOf(run), run.NodeNames()
	}
	if inc != nil {
		id = inc.ID
		if run != nil {
			job, _ = inc.Job(run.Key)
		}
	}
	return r.silenced(recipient.Recipient{}, id, ids, func(s *filed) bool {
		entitled := s.Operator || run != nil && (s.Job != "" || s.By == run.User || s.Incident != "" && inc != nil && inc.SpeaksFor(s.By, job))
		return entitled && !s.Personal && (len(s.Kinds) == 0 || slices.ContainsFunc(kinds, func(k event.Kind) bool { return slices.Contains(s.Kinds, k) })) &&
			(s.nodes == nil || slices.ContainsFunc(nodes, func(node string) bool { return r.covers(s, node) }))
	})
}

// wantsAction reports whether the recipient is to hear of an act on a run, even where the finding alone is only for the record.
func (r *Route) wantsAction(inc *incident.Incident, run string) bool {
	return r.Severity != event.Critical && len(r.Kinds) == 0 && inc.HasAction(run)
}
