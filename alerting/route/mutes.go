package route

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// Mute is one reason why somebody hears nothing of an incident: the silences that one request made, or a lasting setting.
type Mute struct {
	// Silence is the first of them, and IDs are those of all.
	Silence
	IDs []string
	// Setting says where a lasting mute is set. Such a one has no silence.
	Setting string
	// Jobs are those that it covers, by the ids that their owners know, and Muted the recipients.
	Jobs  []string
	Muted []recipient.Recipient
}

// Mutes lists what mutes an incident now, for the operators and for those of its jobs that the router's timeline has.
func (r *Router) Mutes(inc *incident.Incident) []*Mute {
	var found muteList
	for _, job := range inc.Jobs {
		run := r.Timeline.Run(job.Run)
		if run == nil {
			continue
		}
		findings := inc.SeenBy(job)
		setting := mutingSetting(r.Settings.PolicyOf(run), findings)
		if setting == "" && r.Silences == nil {
			continue
		}
		// The empty recipient finds the mutes of a job that nobody hears of.
		for _, to := range append(recipientsOf(r.routesOf(run), findings), recipient.Recipient{}) {
			if setting != "" {
				found.add(&Silence{}, setting, job.KnownAs(), to)
			}
			r.silenced(to, inc.ID, idsOf(run), func(s *filed) bool {
				if r.silencesJob(s, inc, findings, job, run, to) {
					found.add(&s.Silence, "", job.KnownAs(), to)
				}
				return false
			})
		}
	}
	all, operators := allFindings(inc), r.Settings.OperatorRoutes()
	for _, to := range append(recipientsOf(operators, all), recipient.Recipient{}) {
		r.silenced(to, inc.ID, onlyJob(inc), func(s *filed) bool {
			if r.silencesOperator(s, inc, all, to) {
				found.add(&s.Silence, "", "", to)
			}
			return false
		})
	}
	slices.SortStableFunc(found.all, func(a, b *Mute) int { return cmp.Or(b.Until.Compare(a.Until), cmp.Compare(a.ID, b.ID)) })
	return found.all
}

func mutingSetting(p *event.Policy, findings []*event.Finding) string {
	if !mutes(findings, p.Mutes) {
		return ""
	}
	if _, said := p.Owner.Mutes(findings[0].Kind); said {
		return "the owner's options"
	}
	return "the site's policies"
}

func recipientsOf(routes []Route, findings []*event.Finding) (all []recipient.Recipient) {
	for _, route := range routes {
		if route.wants(findings) {
			all = append(all, route.Recipient)
		}
	}
	return all
}

// muteList gathers mutes, and lists each of their silences, jobs and recipients once.
type muteList struct {
	all       []*Mute
	byRequest map[request]*Mute
	listed    map[muteItem]bool
}

// request is what the silences of one request share. A user's of an incident is a silence for each job.
type request struct {
	by, incident, setting string
	to                    recipient.Recipient
	until                 time.Time
}

type muteItem struct {
	mute    *Mute
	id, job string
	to      recipient.Recipient
}

func (l *muteList) add(s *Silence, setting, job string, to recipient.Recipient) {
	if l.byRequest == nil {
		l.byRequest, l.listed = map[request]*Mute{}, map[muteItem]bool{}
	}
	key := request{s.By, cmp.Or(s.Incident, s.ID), setting, s.Recipient, s.Until.UTC()}
	m := l.byRequest[key]
	if m == nil {
		m = &Mute{Silence: *s, Setting: setting}
		l.all, l.byRequest[key] = append(l.all, m), m
	}
	fresh := func(item muteItem) bool {
		known := l.listed[item] || item == muteItem{mute: m}
		l.listed[item] = true
		return !known
	}
	if fresh(muteItem{mute: m, id: s.ID}) {
		m.IDs = append(m.IDs, s.ID)
	}
	if fresh(muteItem{mute: m, job: job}) {
		m.Jobs = append(m.Jobs, job)
	}
	if fresh(muteItem{mute: m, to: to}) {
		m.Muted = append(m.Muted, to)
	}
}

// AddressesOf lists where a user hears in person, and not as one of an account or a room. run, which may be nil, can add to them.
func (s *Settings) AddressesOf(user string, run *jobs.Run) (own []recipient.Recipient) {
	theirs := &jobs.Run{JobSpec: event.JobSpec{User: user}}
	if run != nil && run.User == user {
		theirs = run
	} else if run != nil {
		theirs.People = run.People
	}
	for _, route := range s.OwnerRoutes(theirs) {
		if !route.Escalation {
			own = append(own, route.Recipient)
		}
	}
	return own
}

// Spares reports whether a silence is personal, and the recipient is none of its author's addresses.
func (s *Settings) Spares(silence *Silence, run *jobs.Run, to recipient.Recipient) bool {
	return silence.Personal && !slices.ContainsFunc(s.AddressesOf(silence.By, run), to.Same)
}
