package route

import (
	"cmp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
)

// Policy returns what options are read against, as far as routing knows it. The engine adds the checks of detectors and rules.
func (s *Settings) Policy() *policy.Site {
	return &policy.Site{
		Policies: policy.Compile(s.Policies), Kinds: s.Site.Kinds, Alone: s.Site.Alone,
		CheckRecipient: func(to event.Address) error { return s.CheckRecipient(recipient.Recipient(to)) },
		Same:           func(a, b event.Address) bool { return recipient.Recipient(a).Same(recipient.Recipient(b)) },
	}
}

// PolicyOf returns the policy that an engine gave a run or, for one that it has not seen, that of the site's policies and its comment.
func (s *Settings) PolicyOf(run *jobs.Run) *event.Policy {
	if run.Policy != nil {
		return run.Policy
	}
	return s.Policy().Decide(run, nil)
}

// Shadowed reports whether a run is in shadow mode, in which only the operators are told of it.
func (s *Settings) Shadowed(run *jobs.Run) bool {
	if s.Site.Alone {
		return false // Whoever runs a command so has asked to be told.
	}
	if shadow := s.PolicyOf(run).Shadow; shadow != nil {
		return *shadow
	}
	return s.Shadow
}

// AllShadowed reports whether the site is in shadow mode, and no policy takes any job out of it.
func (s *Settings) AllShadowed() bool {
	return s.Shadow && !s.Site.Alone && !slices.ContainsFunc(s.Policies, func(e policy.Entry) bool { return e.Shadow != nil && !*e.Shadow })
}

// Muted reports whether a policy or the owner keeps a kind from a run's people. Silences are apart from this.
func (s *Settings) Muted(run *jobs.Run, kind event.Kind) bool { return s.PolicyOf(run).Mutes(kind) }

// mutes reports whether muting some kinds mutes these findings: it takes in the cause's lesser symptoms,
// but never a critical finding of another kind.
func mutes(findings []*event.Finding, muted func(event.Kind) bool) bool {
	return muted(findings[0].Kind) && !slices.ContainsFunc(findings, func(f *event.Finding) bool {
		return f.Severity == event.Critical && !muted(f.Kind)
	})
}

// mutedBySite reports whether a policy mutes what an incident does to a job, so that the operators need not stand in for its people.
func (s *Settings) mutedBySite(inc *incident.Incident, job incident.Job, run *jobs.Run) bool {
	site := s.PolicyOf(run).Site
	return mutes(inc.FindingsOf(job), func(kind event.Kind) bool {
		muted, _ := site.Mutes(kind)
		return muted
	})
}

func chosenSubscribers(p *event.Policy) (subscribers []Subscription) {
	for _, to := range p.Subscribers {
		subscribers = append(subscribers, Subscription{Recipient: recipient.Recipient(to), Severity: p.Least, Kinds: p.Kinds, Finished: p.Finished})
	}
	return subscribers
}

// OwnerRoutes lists the addresses of a run's owner.
func (s *Settings) OwnerRoutes(run *jobs.Run) []Route { return s.ownerRoutes(run, false) }

// UserEntry returns the key of Users that holds for a user: their own name, or else the longest pattern that matches it.
func (s *Settings) UserEntry(user string) (key string) {
	if _, listed := s.Users[user]; listed {
		return user
	}
	for pattern := range s.Users {
		if strings.ContainsAny(pattern, "*?[") && hostlist.Fits(pattern, user) && cmp.Or(len(pattern)-len(key), strings.Compare(key, pattern)) > 0 {
			key = pattern
		}
	}
	return key
}

// userContact is a user's entry. What their own leaves unset, a pattern's does not fill in.
func (s *Settings) userContact(user string) Contact { return s.Users[s.UserEntry(user)] }
