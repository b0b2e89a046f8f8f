package route

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// mutedForJob reports whether the job's policy or a silence mutes one of the job's recipients.
func (r *Router) mutedForJob(inc *incident.Incident, findings []*event.Finding, job incident.Job, run *jobs.Run, to recipient.Recipient) bool {
	return mutes(findings, r.Settings.PolicyOf(run).Mutes) || r.silenced(to, inc.ID, idsOf(run), func(s *filed) bool {
		return r.silencesJob(s, inc, findings, job, run, to)
	})
}

func (r *Router) silencesJob(s *filed, inc *incident.Incident, findings []*event.Finding, job incident.Job, run *jobs.Run, to recipient.Recipient) bool {
	return r.matches(s, inc, findings) && !r.Settings.Spares(&s.Silence, run, to) &&
		(s.Job != "" || s.Operator || s.Recipient.Same(to) && s.Recipient != recipient.Recipient{} || s.By == job.User || s.Incident != "" && inc.SpeaksFor(s.By, job))
}

func (r *Router) mutedForOperator(inc *incident.Incident, findings []*event.Finding, to recipient.Recipient) bool {
	return r.silenced(to, inc.ID, onlyJob(inc), func(s *filed) bool { return r.silencesOperator(s, inc, findings, to) })
}

func (r *Router) silencesOperator(s *filed, inc *incident.Incident, findings []*event.Finding, to recipient.Recipient) bool {
	return s.Operator && r.matches(s, inc, findings) && !r.Settings.Spares(&s.Silence, nil, to)
}

// onlyJob is the id by which a silence of a job mutes the operators, which it does only if no other job is hurt.
func onlyJob(inc *incident.Incident) []string {
	if len(inc.Jobs) == 1 {
		return []string{inc.Jobs[0].Job, inc.Jobs[0].Alias}
	}
	return nil
}

// matches tests a silence's kinds and nodes.
func (r *Router) matches(s *filed, inc *incident.Incident, findings []*event.Finding) bool {
	return (len(s.Kinds) == 0 || covered(findings, s.Kinds)) && (s.nodes == nil || r.onlyOn(inc, findings, s))
}

// covered is mutes for a list of kinds.
func covered(findings []*event.Finding, kinds []event.Kind) bool {
	return mutes(findings, func(kind event.Kind) bool { return slices.Contains(kinds, kind) })
}

// onlyOn reports whether the cause is on a silence's nodes, and no other node's device or crash is involved.
// A crash that names no node is on each of its job's.
func (r *Router) onlyOn(inc *incident.Incident, findings []*event.Finding, s *filed) bool {
	covers := func(node string) bool { return r.covers(s, node) }
	on := func(f *event.Finding) bool {
		if f.Node != "" || len(f.Nodes) < event.MaxFindingNodes {
			return covers(f.Node) || f.Node == "" && slices.ContainsFunc(f.Nodes, covers)
		}
		run := r.Timeline.Find(f.Job, f.Attempt, inc.Opened)
		return run != nil && slices.ContainsFunc(run.NodeNames(), covers)
	}
	return on(findings[0]) && !slices.ContainsFunc(findings, func(f *event.Finding) bool {
		return (f.Job == "" || f.Kind == findings[0].Kind) && !on(f)
	})
}
