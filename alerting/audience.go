package alerting

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// listener is one recipient of one incident, with all their roles put together.
type listener struct {
	Recipient
	why    []string
	viewer Viewer
	// Each of these holds only when it holds for every role.
	optional, escalation, muted bool
}

const maxReasons = 3

type audience struct {
	listeners []*listener
	byAddress map[Recipient]*listener
}

func (a *audience) add(route *Route, run string, muted bool) {
	l := a.byAddress[route.Recipient]
	if l == nil {
		l = &listener{Recipient: route.Recipient, optional: true, escalation: true, muted: true}
		a.byAddress[route.Recipient] = l
		a.listeners = append(a.listeners, l)
	}
	l.optional, l.escalation, l.muted = l.optional && route.Optional, l.escalation && route.Escalation, l.muted && muted
	if len(l.why) < maxReasons && !slices.Contains(l.why, route.Why) {
		l.why = append(l.why, route.Why)
	}
	if route.Operator {
		l.viewer = Viewer{Operator: true}
	} else if runs := l.viewer.Runs; !l.viewer.Operator && (len(runs) == 0 || runs[len(runs)-1] != run) {
		l.viewer.Runs = append(runs, run)
	}
}

// audienceOf works out who is to hear of an incident. Each sees the jobs that they are told for, and no others.
func (n *Notifier) audienceOf(s *Settings, incident *Incident, timeline *jobs.Timeline, now time.Time) *audience {
	a := &audience{byAddress: map[Recipient]*listener{}}
	var all, ofCluster []*event.Finding
	for i := range incident.Findings {
		f := &incident.Findings[i]
		all = append(all, f)
		if f.Job == "" && !f.OwnFault || hardwareCrash(f) || f.Kind == event.TelemetryLost && incident.Cause.Kind == event.TelemetryLost {
			ofCluster = append(ofCluster, f)
		}
	}
	// The operators also care for what the cluster's faults do to jobs.
	if incident.Infrastructure {
		ofCluster = all
	}

	orphaned := len(incident.Jobs) == 0
	for _, job := range incident.Jobs {
		run := timeline.Run(job.Run)
		if run == nil || incident.ownersCannotHelp(job) {
			continue
		}
		findings := incident.findingsOf(job)
		subscribers := n.Subscriptions[run.Job]
		if timeline.Superseded(run) {
			subscribers = nil
		}
		routes, comment := s.jobRoutes(run, subscribers), parseComment(run.Comment)
		orphaned = orphaned || !slices.ContainsFunc(routes, func(r Route) bool { return !r.Optional && !r.Escalation })
		for _, route := range routes {
			if route.wants(findings) {
				muted := comment.muteAll || covered(findings, comment.mute) || n.silenced(incident, findings, &job, run, route.Recipient, now)
				a.add(&route, job.Run, muted)
			}
		}
	}
	if orphaned {
		ofCluster = all
	}
	routes := s.operatorRoutes()
	if len(routes) == 0 {
		routes = []Route{terminal}
	}
	for _, route := range routes {
		if route.wants(ofCluster) && (route.Channel != ChannelTerminal || orphaned || len(a.listeners) == 0) {
			a.add(&route, "", n.silenced(incident, all, nil, nil, route.Recipient, now))
		}
	}
	return a
}

// terminal stands in for operators who have no address.
var terminal = Route{Recipient: Recipient{ChannelTerminal, "operators"}, Why: "no other recipient", Severity: event.Warning, Operator: true}

// ownersCannotHelp reports whether all that is wrong with a job is that jobwatch has lost sight of it.
// Only an SDK that falls silent by itself says something about the job.
func (i *Incident) ownersCannotHelp(job Job) bool {
	blind := !slices.ContainsFunc(i.findingsOf(job), func(f *event.Finding) bool { return f.Kind != event.TelemetryLost })
	return blind && (len(i.Findings) > 1 || i.Findings[0].Variant == event.SourceLog)
}

func (i *Incident) findingsOf(job Job) []*event.Finding {
	findings := make([]*event.Finding, 0, len(job.Findings))
	for _, place := range job.Findings {
		findings = append(findings, &i.Findings[place])
	}
	if len(findings) == 0 {
		findings = append(findings, &i.Findings[0])
	}
	return findings
}

// covered reports whether muting some kinds mutes these findings: it takes in the cause's lesser symptoms,
// but never a critical finding of another kind.
func covered(findings []*event.Finding, kinds []event.Kind) bool {
	return slices.Contains(kinds, findings[0].Kind) && !slices.ContainsFunc(findings, func(f *event.Finding) bool {
		return f.Severity == event.Critical && !slices.Contains(kinds, f.Kind)
	})
}

// silenced judges one role of a recipient: for a job or, with none, as an operator.
func (n *Notifier) silenced(incident *Incident, findings []*event.Finding, job *Job, run *jobs.Run, to Recipient, now time.Time) bool {
	return slices.ContainsFunc(n.Silences, func(s Silence) bool {
		personal := s.Recipient != Recipient{}
		switch {
		case !now.Before(s.Until), personal && s.Recipient != to:
		case s.Incident != "" && n.resolve(s.Incident) != incident.ID:
		case len(s.Kinds) > 0 && !covered(findings, s.Kinds):
		case s.Node != "" && !onlyOn(findings, s.Node):
		case job == nil:
			return s.Operator && (s.Job == "" || len(incident.Jobs) == 1 && incident.Jobs[0].Job == s.Job)
		case s.Job != "":
			return run.Named(s.Job) || run.Array == s.Job
		default:
			return s.Operator || personal || s.By == job.User || s.Incident != "" && incident.speaksFor(s.By, *job)
		}
		return false
	})
}

// onlyOn reports whether the cause is on a node, and no other node's device is involved.
func onlyOn(findings []*event.Finding, node string) bool {
	return findings[0].Node == node && !slices.ContainsFunc(findings, func(f *event.Finding) bool { return f.Job == "" && f.Node != node })
}
