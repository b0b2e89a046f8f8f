package route

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Hold is why nothing would reach a recipient.
type Hold string

// The holds. Where several apply, the first of them counts.
const (
	HoldRefused      Hold = "refused"
	HoldShadow       Hold = "shadow"
	HoldMuted        Hold = "muted"
	HoldUnconfigured Hold = "unconfigured"
	HoldFailing      Hold = "failing"
)

// Prospect is what would come of a route if the job had a fault now.
type Prospect struct {
	Route
	// Held is empty if they would be told.
	Held Hold
	// Notes are sentences: why they would not be, and what is muted for them.
	Notes []string
	// FinishedHeld is set if they have asked for the notice of the job's end, and it would not reach them.
	FinishedHeld bool
}

func (p *Prospect) note(hold Hold, format string, args ...any) {
	if p.Held == "" {
		p.Held = hold
	}
	if note := fmt.Sprintf(format, args...); !slices.Contains(p.Notes, note) {
		p.Notes = append(p.Notes, note)
	}
}

// ChannelState is what is known of the way to one recipient.
type ChannelState struct {
	Unconfigured bool
	// Failing is set while attempts fail. Reason is the last one's error, for those who may see it.
	Failing bool
	Reason  string
}

// Circumstances are what decides a job's prospects, other than the settings.
type Circumstances struct {
	Subscribers []Subscription
	Silences    []Silence
	// Open are the ids of the job's open incidents.
	Open    []string
	Channel func(recipient.Recipient) ChannelState
	Now     time.Time
}

// Prospects lists a run's routes with what would come of each, and then the addresses that the site refuses.
func (s *Settings) Prospects(run *jobs.Run, c Circumstances) (all []Prospect) {
	router := Router{Settings: s, Timeline: &jobs.Timeline{}, Resolve: func(id string) string { return id }, Now: c.Now}
	for _, node := range run.NodeNames() {
		router.Timeline.Hear(node)
	}
	ids := idsOf(run)
	silences := slices.DeleteFunc(slices.Clone(c.Silences), func(silence Silence) bool {
		return silence.Job != "" && !slices.Contains(ids, silence.Job) ||
			silence.Incident != "" && (!slices.Contains(c.Open, silence.Incident) || silence.Job == "" && !silence.Operator)
	})
	router.Silences = FileSilences(silences)
	for _, route := range s.Routes(run, c.Subscribers) {
		p := Prospect{Route: route}
		if !route.Operator {
			s.noteShadow(&p, run)
			s.noteMutedKinds(&p, run)
		}
		for _, silence := range silences {
			router.noteSilence(&p, run, silence)
		}
		state := c.Channel(route.Recipient)
		if state.Unconfigured {
			p.note(HoldUnconfigured, "The site has not configured %s, so messages go only to the server's terminal.", route.Channel)
		} else if state.Failing {
			p.note(HoldFailing, "Sending by %s is failing%s.", route.Channel, words.If(state.Reason != "", ": %s", strings.TrimSuffix(state.Reason, ".")))
		}
		p.FinishedHeld = route.Finished && (p.Held == HoldShadow || state.Unconfigured || state.Failing || router.mutedForFinish(run, &route))
		all = append(all, p)
	}
	return append(all, s.refusedProspects(run, c.Subscribers)...)
}

// OwnerWithoutAddress is the run's owner, if the site knows no way to reach them.
func (s *Settings) OwnerWithoutAddress(run *jobs.Run) string {
	return words.If(len(s.AddressesOf(run.User, run)) == 0, "%s", run.User)
}

func (s *Settings) noteShadow(p *Prospect, run *jobs.Run) {
	switch {
	case !s.Shadowed(run):
	case s.PolicyOf(run).Shadow != nil:
		p.note(HoldShadow, "A policy puts this job in shadow mode, so only the operators are told.")
	default:
		p.note(HoldShadow, "The site is in shadow mode, so only the operators are told.")
	}
}

func (s *Settings) noteMutedKinds(p *Prospect, run *jobs.Run) {
	policy, wanted := s.PolicyOf(run), slices.Clone(p.Kinds)
	if len(wanted) == 0 {
		wanted = slices.Clone(s.Site.Kinds)
		for _, rule := range policy.Choices.Rules {
			wanted = append(wanted, rule.Name)
		}
	}
	heard := slices.DeleteFunc(slices.Clone(wanted), policy.Mutes)
	muted := slices.DeleteFunc(wanted, func(kind event.Kind) bool { return !policy.Mutes(kind) })
	switch {
	case len(muted) == 0:
	case len(heard) == 0:
		p.note(HoldMuted, "Every kind that they would hear of is muted for this job.")
	case len(heard) < len(muted):
		p.note("", "Every kind is muted for this job except %s.", joinKinds(heard))
	default:
		p.note("", "Muted for this job: %s.", joinKinds(muted))
	}
}

func joinKinds(kinds []event.Kind) string {
	names := make([]string, len(kinds))
	for i, kind := range kinds {
		names[i] = string(kind)
	}
	return strings.Join(names, ", ")
}

// noteSilence tries a silence alone on a fault that is made to fit it, so that the rules of routing decide whom it mutes.
func (r Router) noteSilence(p *Prospect, run *jobs.Run, s Silence) {
	later := r.Now.Before(s.From)
	r.Silences, r.Now = FileSilences([]Silence{s}), event.Later(r.Now, s.From)
	fault, what := event.Finding{Job: run.Job}, "everything"
	if len(s.Kinds) > 0 {
		fault.Kind, what = s.Kinds[0], joinKinds(s.Kinds)
	}
	if s.Node != "" {
		set, err := hostlist.ParseSet(s.Node)
		nodes := slices.DeleteFunc(run.NodeNames(), func(node string) bool { return err != nil || !r.covers(&filed{nodes: set}, node) })
		if len(nodes) == 0 {
			return
		}
		fault.Node, what = nodes[0], what+" on "+hostlist.Join(nodes)
	}
	if s.Incident != "" {
		what = "incident " + s.Incident
	}
	job := incident.Job{Run: run.Key, Job: run.Job, User: run.User, Account: run.Account}
	inc, findings, unmuted := &incident.Incident{ID: s.Incident, Jobs: []incident.Job{job}}, []*event.Finding{&fault}, *run
	unmuted.Policy = &event.Policy{}
	if p.Operator && !r.mutedForOperator(inc, findings, p.Recipient) || !p.Operator && !r.mutedForJob(inc, findings, job, &unmuted, p.Recipient) {
		return
	}
	var hold Hold
	unsilenced := func(kind event.Kind) bool { return !slices.Contains(s.Kinds, kind) }
	if !later && s.Node == "" && s.Incident == "" && (len(s.Kinds) == 0 || len(p.Kinds) > 0 && !slices.ContainsFunc(p.Kinds, unsilenced)) {
		hold = HoldMuted
	}
	by := s.By
	if s.Operator {
		by = "an operator"
	}
	const moment = "2 Jan 15:04 MST"
	p.note(hold, "A silence by %s mutes %s%s until %s.", by, what, words.If(later, " from %s", s.From.Local().Format(moment)), s.Until.Local().Format(moment))
}

// refusedProspects are the subscribers from before the site narrowed its domains, and the addresses in the job's options and mail users.
func (s *Settings) refusedProspects(run *jobs.Run, subscribers []Subscription) (refused []Prospect) {
	try := func(to recipient.Recipient, why string) {
		known := slices.ContainsFunc(refused, func(p Prospect) bool { return p.Same(to) })
		if err := s.CheckRecipient(to); err != nil && !known && len(refused) < 2*MaxSubscribers {
			p := Prospect{Route: Route{Recipient: to, Why: why}}
			p.note(HoldRefused, "%s.", words.Capital(err.Error()))
			refused = append(refused, p)
		}
	}
	for _, sub := range subscribers {
		if sub.HasAddress() && !sub.forOwner() {
			try(sub.Recipient, sub.why(run))
		}
	}
	for _, o := range s.PolicyOf(run).Refused {
		if recipient.Channels[o.Key].MailAddresses {
			try(recipient.Recipient{Channel: o.Key, To: o.Value}, "in the job's options")
		}
	}
	for name := range strings.SplitSeq(run.MailUser, ",") {
		if name = strings.TrimSpace(name); strings.Contains(name, "@") {
			try(mailTo(name), "the job's mail user")
		}
	}
	return refused
}
