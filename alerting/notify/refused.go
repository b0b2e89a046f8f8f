package notify

import (
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
)

const (
	// A user hears of one wrong option once in refusalMemory, however many jobs have it, and gets at most maxRefusals notices in that time.
	refusalMemory = 7 * 24 * time.Hour
	maxRefusals   = 5
	maxRefused    = 10
)

// Refused is the options of one job that have no effect.
type Refused struct {
	Job     string         `json:"job" cbor:"job"`
	Options []event.Option `json:"options" cbor:"options"`
}

// Refusals remembers, by user, the notices of wrong options.
type Refusals map[string][]refusal

type refusal struct {
	At      time.Time `cbor:"at"`
	Options []string  `cbor:"options"`
}

// Tell returns the notices that a run's owner is owed of options that are refused.
func (r *Refusals) Tell(s *route.Settings, cluster string, run *jobs.Run, now time.Time) (deliveries []Delivery) {
	told := (*r)[run.User]
	if len(told) >= maxRefusals || s.Shadowed(run) {
		return nil
	}
	notice, news := &Refused{Job: run.KnownAs()}, refusal{At: now}
	for _, o := range run.Policy.Refused {
		id := incident.Hash(o.Key, o.Value)
		known := slices.ContainsFunc(told, func(old refusal) bool { return slices.Contains(old.Options, id) })
		// A script's environment is seen before the `jobwatch run` that it is meant for has started.
		forRun := o.From == event.FromEnvironment && o.Problem == policy.ErrNeedsRun.Error()
		if !known && !forRun && slices.Contains(event.Origins(), o.From) {
			notice.Options, news.Options = append(notice.Options, o), append(news.Options, id)
		}
	}
	if len(notice.Options) == 0 {
		return nil
	}
	notice.Options = notice.Options[:min(len(notice.Options), maxRefused)]
	for _, to := range s.OwnerRoutes(run) {
		if !to.Escalation && !s.Site.Can(to.Recipient).Program && !slices.ContainsFunc(deliveries, func(d Delivery) bool { return d.Same(to.Recipient) }) {
			deliveries = append(deliveries, Delivery{
				ID: incident.Hash(ReasonRefused, to.Channel, to.To, run.Key, news.Options), Cluster: cluster, Created: now,
				Recipient: to.Recipient, Optional: to.Optional, Viewer: incident.Viewer{Runs: []string{run.Key}}, Reason: ReasonRefused, Refused: notice,
				Why: []string{to.Why},
			})
		}
	}
	if *r == nil {
		*r = Refusals{}
	}
	if len(deliveries) > 0 {
		(*r)[run.User] = append(told, news)
	}
	return deliveries
}

// Forget drops the notices that are old enough to be sent again.
func (r Refusals) Forget(now time.Time) {
	for user, told := range r {
		r[user] = slices.DeleteFunc(told, func(old refusal) bool { return now.Sub(old.At) > refusalMemory })
	}
	maps.DeleteFunc(r, func(_ string, told []refusal) bool { return len(told) == 0 })
}
