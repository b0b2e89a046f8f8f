package route

import (
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// Router says who is to hear of an incident at one moment.
type Router struct {
	Settings *Settings
	Timeline *jobs.Timeline
	// Subscriptions are by job id.
	Subscriptions map[string][]Subscription
	Silences      *Silences
	// Resolve follows a merged incident's id to the one that it became part of.
	Resolve func(id string) string
	Now     time.Time
}

// Listener is one recipient of one incident, with all their roles put together.
type Listener struct {
	recipient.Recipient
	Why    []string
	Viewer incident.Viewer
	// Each of these holds only when it holds for every role.
	Optional, Escalation, Subscriber, Muted bool
	// EndingOnly is set when they are owed no news, but only how the incident ends.
	// Removed is set when that is because no route leads to them any longer.
	EndingOnly, Removed bool
	// Shadowed is set when all the jobs that they would hear of are in shadow mode.
	Shadowed bool
	// Chooser is set when only users have made them a recipient. It is the first of those.
	Chooser Chooser
}

const maxReasons = 3

// AddRoles adds to a recipient's reasons those that differ from them in more than the job, for a message about many jobs.
func AddRoles(reasons, more []string) []string {
	role := func(why string) string {
		role, _, _ := strings.Cut(why, " job ")
		return role
	}
	for _, why := range more {
		if len(reasons) < 2*maxReasons && !slices.ContainsFunc(reasons, func(known string) bool { return role(known) == role(why) }) {
			reasons = append(slices.Clip(reasons), why)
		}
	}
	return reasons
}

// Audience is all who are to hear of one incident.
type Audience struct {
	Listeners []*Listener
	// ByAddress is by the recipient's Key.
	ByAddress map[recipient.Recipient]*Listener
}

func (a *Audience) add(route *Route, run string, muted bool) {
	l := a.ByAddress[route.Key()]
	if l == nil {
		l = &Listener{Recipient: route.Recipient, Optional: true, Escalation: true, Subscriber: true, Muted: true, Chooser: route.chooser}
		a.ByAddress[route.Key()] = l
		a.Listeners = append(a.Listeners, l)
	}
	if route.chooser == (Chooser{}) || !route.HasAddress() {
		l.Chooser = Chooser{}
	}
	l.Optional, l.Escalation = l.Optional && route.Optional, l.Escalation && route.Escalation
	l.Subscriber, l.Muted = l.Subscriber && route.subscriber, l.Muted && muted
	if len(l.Why) < maxReasons && !slices.Contains(l.Why, route.Why) {
		l.Why = append(l.Why, route.Why)
	}
	if route.Operator {
		l.Recipient, l.Viewer = route.Recipient, incident.Viewer{Operator: true}
	} else if runs := l.Viewer.Runs; !l.Viewer.Operator && (len(runs) == 0 || runs[len(runs)-1] != run) {
		l.Viewer.Runs = append(runs, run)
	}
}

// Audience works out who is to hear of an incident. Each sees the jobs that they are told for, and no others.
func (r *Router) Audience(inc *incident.Incident) *Audience {
	a := &Audience{ByAddress: map[recipient.Recipient]*Listener{}}
	shadowed := &Audience{ByAddress: map[recipient.Recipient]*Listener{}}
	ownerless := len(inc.Jobs) == 0
	for _, job := range inc.Jobs {
		run := r.Timeline.Run(job.Run)
		if run == nil || ownersCannotHelp(inc, job) {
			continue
		}
		routes, findings, into := r.routesOf(run), inc.SeenBy(job), a
		if r.Settings.Shadowed(run) {
			into = shadowed
		}
		ownerless = ownerless || !r.Settings.mutedBySite(inc, job, run) && !slices.ContainsFunc(routes, func(route Route) bool { return !route.Optional && !route.Escalation })
		for _, route := range routes {
			if route.wants(findings) || route.wantsAction(inc, job.Run) {
				into.add(&route, job.Run, r.mutedForJob(inc, findings, job, run, route.Recipient))
			}
		}
	}
	// Operators hear of the cluster's faults, of what those do to jobs, and of jobs that nobody else hears of.
	all := allFindings(inc)
	theirs := slices.DeleteFunc(slices.Clone(all), func(f *event.Finding) bool {
		return !inc.Infrastructure && !ownerless && !ofCluster(inc, f)
	})
	routes := r.Settings.OperatorRoutes()
	// A user's rule is never the operators' to hear of. Under jobwatch run, the terminal is the user's.
	private := len(all) > 0 && all[0].OwnRule
	if private {
		routes = nil
	}
	if len(routes) == 0 && (!private || r.Settings.Site.Alone) && (ownerless || len(a.Listeners)+len(shadowed.Listeners) == 0) {
		routes = []Route{Terminal}
	}
	for _, route := range routes {
		if route.wants(theirs) || inc.DrainFailed() {
			a.add(&route, "", r.mutedForOperator(inc, all, route.Recipient))
		}
	}
	// Whoever also hears in another role hears nothing of the jobs in shadow mode.
	held := slices.DeleteFunc(shadowed.Listeners, func(l *Listener) bool { return a.ByAddress[l.Key()] != nil })
	for _, l := range held {
		l.Shadowed, a.ByAddress[l.Key()] = true, l
	}
	a.Listeners = append(held, a.Listeners...)
	return a
}

// Former judges someone who was told of an incident and is no longer in its audience, given their view of it.
// They are owed its ending, unless they are muted or have unsubscribed.
func (r *Router) Former(view *incident.Incident, told incident.Told, subscriber bool) Listener {
	l := Listener{Recipient: told.Recipient, EndingOnly: true, Removed: true, Muted: true}
	theirs := func(route Route) bool { return route.Same(told.Recipient) }
	if told.Viewer.Operator {
		// One who stood in for an owner goes on hearing for as long as they are an operator.
		all, routes := allFindings(view), append(r.Settings.OperatorRoutes(), Terminal)
		if at := slices.IndexFunc(routes, theirs); at >= 0 {
			l.EndingOnly, l.Removed = !routes[at].wants(all), false
		}
		l.Muted = r.mutedForOperator(view, all, told.Recipient)
		return l
	}
	for _, job := range view.Jobs {
		if run := r.Timeline.Run(job.Run); run != nil {
			routed := slices.ContainsFunc(r.routesOf(run), theirs)
			// A run loses its subscribers when its id is reused, which is not their own doing.
			unsubscribed := subscriber && !routed && !r.Timeline.Superseded(run)
			l.Removed = l.Removed && (!routed || r.Settings.Shadowed(run))
			l.Muted = l.Muted && (unsubscribed || r.mutedForJob(view, view.FindingsOf(job), job, run, told.Recipient))
		}
	}
	return l
}

func (r *Router) routesOf(run *jobs.Run) []Route {
	return r.Settings.jobRoutes(run, SubscribersOf(run, r.Subscriptions, r.Timeline))
}

// Terminal stands in for operators who have no address.
var Terminal = Route{
	Recipient: recipient.Recipient{Channel: recipient.ChannelTerminal, To: "operators"},
	Why:       "no other recipient", Severity: event.Warning, Operator: true,
}

func allFindings(inc *incident.Incident) (all []*event.Finding) {
	for i := range inc.Findings {
		all = append(all, &inc.Findings[i])
	}
	return all
}

// ofCluster reports whether a finding shows a fault of the cluster, and not of a job.
func ofCluster(inc *incident.Incident, f *event.Finding) bool {
	return f.OfCluster() || f.Effect == event.Unwatched && inc.CausedBy(event.Unwatched)
}

// ownersCannotHelp reports whether all that is wrong with a job is that jobwatch has lost sight of it.
// Only an SDK that falls silent by itself says something about the job.
func ownersCannotHelp(inc *incident.Incident, job incident.Job) bool {
	onlyGaps := !slices.ContainsFunc(inc.FindingsOf(job), func(f *event.Finding) bool { return f.Effect != event.Unwatched })
	return onlyGaps && (len(inc.Findings) > 1 || inc.Findings[0].Variant == event.SourceLog)
}
