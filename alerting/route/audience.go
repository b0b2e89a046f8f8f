package route

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// Listener is one recipient of one incident, with all their roles put together.
type Listener struct {
	recipient.Recipient
	Why    []string
	Viewer incident.Viewer
	// Each of these holds only when it holds for every role.
	Optional, Escalation, Muted bool
}

const maxReasons = 3

// Requests are what people have asked for.
type Requests struct {
	Subscriptions map[string][]Subscription
	Silences      []Silence
	// Resolve follows a merged incident's id to the one that it became part of.
	Resolve func(id string) string
}

// Audience is all who are to hear of one incident.
type Audience struct {
	Listeners []*Listener
	ByAddress map[recipient.Recipient]*Listener
}

func (a *Audience) add(route *Route, run string, muted bool) {
	l := a.ByAddress[route.Recipient]
	if l == nil {
		l = &Listener{Recipient: route.Recipient, Optional: true, Escalation: true, Muted: true}
		a.ByAddress[route.Recipient] = l
		a.Listeners = append(a.Listeners, l)
	}
	l.Optional, l.Escalation, l.Muted = l.Optional && route.Optional, l.Escalation && route.Escalation, l.Muted && muted
	if len(l.Why) < maxReasons && !slices.Contains(l.Why, route.Why) {
		l.Why = append(l.Why, route.Why)
	}
	if route.Operator {
		l.Viewer = incident.Viewer{Operator: true}
	} else if runs := l.Viewer.Runs; !l.Viewer.Operator && (len(runs) == 0 || runs[len(runs)-1] != run) {
		l.Viewer.Runs = append(runs, run)
	}
}

// AudienceOf works out who is to hear of an incident. Each sees the jobs that they are told for, and no others.
func (n *Requests) AudienceOf(s *Settings, inc *incident.Incident, timeline *jobs.Timeline, now time.Time) *Audience {
	a := &Audience{ByAddress: map[recipient.Recipient]*Listener{}}
	var all, ofCluster []*event.Finding
	for i := range inc.Findings {
		f := &inc.Findings[i]
		all = append(all, f)
		if f.Job == "" && !f.OwnFault || incident.HardwareCrash(f) || f.Kind == event.TelemetryLost && inc.Cause.Kind == event.TelemetryLost {
			ofCluster = append(ofCluster, f)
		}
	}
	// The operators also care for what the cluster's faults do to jobs.
	if inc.Infrastructure {
		ofCluster = all
	}

	orphaned := len(inc.Jobs) == 0
	for _, job := range inc.Jobs {
		run := timeline.Run(job.Run)
		if run == nil || ownersCannotHelp(inc, job) {
			continue
		}
		findings := inc.FindingsOf(job)
		subscribers := n.Subscriptions[run.Job]
		if timeline.Superseded(run) {
			subscribers = nil
		}
		routes, comment := s.jobRoutes(run, subscribers), parseComment(run.Comment)
		orphaned = orphaned || !slices.ContainsFunc(routes, func(r Route) bool { return !r.Optional && !r.Escalation })
		for _, route := range routes {
			if route.wants(findings) {
				muted := comment.muteAll || covered(findings, comment.mute) || n.silenced(inc, findings, &job, run, route.Recipient, now)
				a.add(&route, job.Run, muted)
			}
		}
	}
	if orphaned {
		ofCluster = all
	}
	routes := s.OperatorRoutes()
	if len(routes) == 0 {
		routes = []Route{Terminal}
	}
	for _, route := range routes {
		if route.wants(ofCluster) && (route.Channel != recipient.ChannelTerminal || orphaned || len(a.Listeners) == 0) {
			a.add(&route, "", n.silenced(inc, all, nil, nil, route.Recipient, now))
		}
	}
	return a
}

// Terminal stands in for operators who have no address.
var Terminal = Route{Recipient: recipient.Recipient{Channel: recipient.ChannelTerminal, To: "operators"}, Why: "no other recipient", Severity: event.Warning, Operator: true}

// ownersCannotHelp reports whether all that is wrong with a job is that jobwatch has lost sight of it.
// Only an SDK that falls silent by itself says something about the job.
func ownersCannotHelp(i *incident.Incident, job incident.Job) bool {
	blind := !slices.ContainsFunc(i.FindingsOf(job), func(f *event.Finding) bool { return f.Kind != event.TelemetryLost })
	return blind && (len(i.Findings) > 1 || i.Findings[0].Variant == event.SourceLog)
}

// covered reports whether muting some kinds mutes these findings: it takes in the cause's lesser symptoms,
// but never a critical finding of another kind.
func covered(findings []*event.Finding, kinds []event.Kind) bool {
	return slices.Contains(kinds, findings[0].Kind) && !slices.ContainsFunc(findings, func(f *event.Finding) bool {
		return f.Severity == event.Critical && !slices.Contains(kinds, f.Kind)
	})
}

// silenced judges one role of a recipient: for a job or, with none, as an operator.
func (n *Requests) silenced(inc *incident.Incident, findings []*event.Finding, job *incident.Job, run *jobs.Run, to recipient.Recipient, now time.Time) bool {
	return slices.ContainsFunc(n.Silences, func(s Silence) bool {
		personal := s.Recipient != recipient.Recipient{}
		switch {
		case !now.Before(s.Until), personal && s.Recipient != to:
		case s.Incident != "" && n.Resolve(s.Incident) != inc.ID:
		case len(s.Kinds) > 0 && !covered(findings, s.Kinds):
		case s.Node != "" && !onlyOn(findings, s.Node):
		case job == nil:
			return s.Operator && (s.Job == "" || len(inc.Jobs) == 1 && inc.Jobs[0].Job == s.Job)
		case s.Job != "":
			return run.Named(s.Job) || run.Array == s.Job
		default:
			return s.Operator || personal || s.By == job.User || s.Incident != "" && inc.SpeaksFor(s.By, *job)
		}
		return false
	})
}

// onlyOn reports whether the cause is on a node, and no other node's device is involved.
func onlyOn(findings []*event.Finding, node string) bool {
	return findings[0].Node == node && !slices.ContainsFunc(findings, func(f *event.Finding) bool { return f.Job == "" && f.Node != node })
}
