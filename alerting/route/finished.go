package route

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// FinishAudience works out who has asked to be told when a run finishes.
func (r *Router) FinishAudience(run *jobs.Run) *Audience {
	a := &Audience{ByAddress: map[recipient.Recipient]*Listener{}}
	subscribers := SubscribersOf(run, r.Subscriptions, r.Timeline)
	routes := slices.DeleteFunc(r.Settings.Routes(run, subscribers), func(route Route) bool { return !route.Finished })
	if slices.ContainsFunc(subscribers, Subscription.forOwner) && len(r.Settings.ownerRoutes(run, true)) == 0 {
		routes = append(routes, Route{Recipient: Terminal.Recipient, Why: "owner of job " + run.KnownAs()})
	}
	for _, route := range routes {
		// A reader whose alerts expire would take the notice for an alert that fires.
		if !r.Settings.Site.Can(route.Recipient).Expires && (route.Operator || !r.Settings.Shadowed(run)) {
			a.add(&route, run.Key, r.mutedForFinish(run, &route))
		}
	}
	return a
}

// mutedForFinish heeds only what mutes a whole job, because a notice has no kind and no incident.
func (r *Router) mutedForFinish(run *jobs.Run, to *Route) bool {
	if p := r.Settings.PolicyOf(run); p.Mutes(event.AllKinds) && !p.Finished && !to.Operator {
		return true
	}
	return r.silenced(to.Recipient, "", idsOf(run), func(s *filed) bool {
		outside := func(node string) bool { return !r.covers(s, node) }
		switch {
		case s.Incident != "", len(s.Kinds) > 0, to.Operator && !s.Operator, r.Settings.Spares(&s.Silence, run, to.Recipient):
			return false
		case s.nodes != nil && (len(run.NodeNames()) == 0 || slices.ContainsFunc(run.NodeNames(), outside)):
			return false
		}
		return s.Job != "" || s.Operator || s.Recipient.Same(to.Recipient) || s.By == run.User
	})
}
