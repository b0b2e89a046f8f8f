package access

import (
	"context"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// Mute is one that applies to the caller's part of an incident.
type Mute struct {
	*route.Mute
	// Mine is set if the caller made it, or it mutes them alone.
	Mine, MayEnd bool
}

// Muting is who hears of the caller's part of an incident, and what mutes them.
type Muting struct {
	Mutes     []Mute
	Listeners []*route.Listener
	// Own are the listeners who are the caller in person.
	Own []recipient.Recipient
}

// Muting works out the mutes of a view that Incident gave, by the code that routes messages.
// Unless always is set, it is empty where nothing is muted. Once the incident is over, only the mutes that name it are left.
func (s *Session) Muting(ctx context.Context, view *incident.Incident, always bool) (h Muting, err error) {
	named := func(silence route.Silence) bool { return silence.Incident != "" }
	if view.State != incident.StateOpen && !always && !slices.ContainsFunc(s.cluster.Silences(), named) {
		return h, nil
	}
	whole, err := s.cluster.Incidents().Get(ctx, view.ID)
	if err != nil {
		return h, s.gate.Unavailable(err)
	} else if whole == nil || len(whole.Findings) == 0 {
		return h, nil
	}
	router := s.routerFor(ctx, view)
	for _, m := range router.Mutes(whole) {
		// One that covers none of a user's jobs mutes only the operators.
		if (len(m.Jobs) > 0 || s.caller.Operator()) && (view.State == incident.StateOpen || named(m.Silence)) {
			m.Silence = s.shownSilence(m.Silence)
			h.Mutes = append(h.Mutes, s.rightsTo(m))
		}
	}
	if len(h.Mutes) == 0 && !always {
		return h, nil
	}
	h.Listeners = slices.DeleteFunc(router.Audience(whole).Listeners, func(l *route.Listener) bool {
		return !l.HasAddress() || l.Viewer.Operator && !s.caller.Operator()
	})
	own := router.Settings.AddressesOf(s.caller.User, nil)
	for _, run := range router.Timeline.Runs {
		if run.User == s.caller.User || len(run.People) > 0 {
			own = append(own, router.Settings.AddressesOf(s.caller.User, run)...)
		}
	}
	for _, l := range h.Listeners {
		if slices.ContainsFunc(own, l.Same) {
			h.Own = append(h.Own, l.Recipient)
		}
	}
	return h, nil
}

// rightsTo lets the holder of a link, who may be from outside the account, end only what mutes them.
func (s *Session) rightsTo(m *route.Mute) Mute {
	link := s.caller.Link
	mutesLink := slices.ContainsFunc(m.Muted, link.Same)
	mine := m.By == s.caller.User || mutesLink && m.Personal
	may := s.caller.Operator() || mutesLink && m.Personal || !m.Operator && (mutesLink || link == recipient.Recipient{})
	return Mute{Mute: m, Mine: mine, MayEnd: may && m.Setting == ""}
}

// routerFor knows only the jobs in a view.
func (s *Session) routerFor(ctx context.Context, view *incident.Incident) *route.Router {
	routing := s.gate.options.Routing()
	r := &route.Router{Settings: &routing, Timeline: &jobs.Timeline{}, Subscriptions: map[string][]route.Subscription{}, Now: time.Now()}
	runs, ended := map[string]*jobs.Run{}, map[string]bool{}
	for _, job := range view.Jobs {
		// This much is known of one that has ended.
		run := &jobs.Run{Key: job.Run, Job: job.Job, Attempt: job.Attempt, Policy: &event.Policy{}}
		run.User, run.Account, run.Array = job.User, job.Account, job.Array
		runs[job.Run], ended[job.Job], r.Timeline.Runs = run, true, append(r.Timeline.Runs, run)
	}
	active := s.cluster.Jobs()
	for n := range active {
		if job := &active[n]; runs[job.Key] != nil {
			*runs[job.Key], r.Subscriptions[job.Job], ended[job.Job] = job.Run, job.Subscribers, false
		}
	}
	r.Timeline.Index()
	for n := range view.Findings {
		r.Timeline.Hear(view.Findings[n].Node)
	}
	// The id of a job that has ended may be another account's by now.
	silences := slices.DeleteFunc(slices.Clone(s.cluster.Silences()), func(silence route.Silence) bool {
		return ended[silence.Job] && !s.seesSilence(ctx, &silence)
	})
	if len(silences) > 0 {
		r.Silences = route.FileSilences(silences)
	}
	resolved := map[string]string{view.ID: view.ID}
	r.Resolve = func(id string) string {
		if _, known := resolved[id]; !known {
			resolved[id] = id
			if host, _ := s.cluster.Incidents().Get(ctx, id); host != nil { // One that cannot be read is taken as not merged.
				resolved[id] = host.ID
			}
		}
		return resolved[id]
	}
	return r
}

// Unmute ends the mute of an incident that has a silence's id or, with none, those that are the caller's own. One that is over is no error.
func (s *Session) Unmute(ctx context.Context, incident, silence string) error {
	view, err := s.Incident(incident)
	if err != nil {
		return err
	}
	muting, err := s.Muting(ctx, &view, true)
	var ids []string
	for _, m := range muting.Mutes {
		switch named := slices.Contains(m.IDs, silence); {
		case named && !m.MayEnd && m.Operator:
			return errOperatorsSilence
		case named && !m.MayEnd:
			return Denied("this link ends only what mutes its own recipient: sign in to end the others")
		case named, silence == "" && m.Mine && m.MayEnd && m.Incident != "":
			ids = append(ids, m.IDs...)
		}
	}
	if len(ids) == 0 {
		return err
	}
	return s.endSilences(ctx, ids...)
}

// applyingSilences returns the ids of those that mute the caller's part of an open incident.
func (s *Session) applyingSilences(ctx context.Context) (map[string]bool, error) {
	views, err := s.Incidents(ctx, Filter{OnlyOpen: true})
	ids := map[string]bool{}
	for n := 0; n < len(views) && err == nil; n++ {
		var muting Muting
		muting, err = s.Muting(ctx, &views[n], false)
		for _, m := range muting.Mutes {
			for _, id := range m.IDs {
				ids[id] = true
			}
		}
	}
	return ids, err
}
