package web

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// told is the part of a job's page that says who hears of it.
type told struct {
	Rows []toldRow
	// Nobody is set when none of the job's own people would hear of a fault.
	Nobody bool
	// NoAddress is set when the owner is in none of the rows as such.
	NoAddress bool
	Form      typedSubscription
}

// toldRow is one recipient, in all their roles.
type toldRow struct {
	recipient.Recipient
	Roles []route.Prospect
	State badge
	Notes []string
	// Subscriptions are theirs, to the job and to its array.
	Subscriptions []route.Subscription
}

// typedSubscription is a form that was refused.
type typedSubscription struct{ To, Severity, Problem string }

var holdBadges = map[route.Hold]badge{
	"": {good, "Will be told"}, route.HoldRefused: {warning, "Refused"}, route.HoldShadow: {neutral, "Held by shadow mode"}, route.HoldMuted: {neutral, "Muted"},
	route.HoldUnconfigured: {warning, "Not sent"}, route.HoldFailing: {critical, "Failing"},
}

func (v *visit) whoIsTold(job *engine.Job) (told, error) {
	prospects, err := v.session.Prospects(v.ctx, job)
	routing := v.service.Settings().Routing()
	t := told{Nobody: true, NoAddress: routing.OwnerWithoutAddress(&job.Run) != "", Form: v.typed}
	for _, p := range prospects {
		at := slices.IndexFunc(t.Rows, func(row toldRow) bool { return row.Same(p.Recipient) })
		if at < 0 {
			at, t.Rows = len(t.Rows), append(t.Rows, toldRow{Recipient: p.Recipient})
			t.Rows[at].Subscriptions = slices.DeleteFunc(slices.Clone(job.Subscribers), func(sub route.Subscription) bool { return !sub.Same(p.Recipient) })
		}
		t.Rows[at].add(p)
		t.Nobody = t.Nobody && (p.Held != "" || p.Operator || p.Escalation)
	}
	return t, err
}

// add takes another role. One in which they are told outweighs any in which they are not.
func (row *toldRow) add(p route.Prospect) {
	state := holdBadges[p.Held]
	switch {
	case p.Held != "":
	case p.Optional:
		state = badge{unknown, "If found on Slack"}
	case len(p.Notes) > 0:
		state = badge{neutral, "Partly muted"}
	}
	if len(row.Roles) == 0 || p.Held == "" && row.State.Tone != good {
		row.State = state
	}
	row.Roles = append(row.Roles, p)
	for _, note := range p.Notes {
		if !slices.Contains(row.Notes, note) {
			row.Notes = append(row.Notes, note)
		}
	}
}

// subscribe shows the job's page again if the address is refused, with the reason beside the form.
func (s *site) subscribe(v *visit) error {
	typed := typedSubscription{To: v.r.PostFormValue("to"), Severity: v.r.PostFormValue("severity")}
	to := recipient.Recipient{Channel: recipient.ChannelEmail, To: strings.TrimSpace(typed.To)}
	// A bare word is more often a user's name than a channel's, so it is refused as a mail address.
	if recipient.LooksLikeRoom(to.To) {
		to.Channel = recipient.ChannelSlack
	}
	err := v.session.Subscribe(v.ctx, v.r.PathValue("id"), []recipient.Recipient{to}, event.Severity(typed.Severity), nil, false)
	if connect.CodeOf(err) != connect.CodeInvalidArgument {
		return v.backToJob(err)
	}
	typed.Problem = sentence(access.Reason(err))
	v.status, v.typed = http.StatusBadRequest, typed
	return s.job(v)
}

func (*site) unsubscribe(v *visit) error {
	to := recipient.Recipient{Channel: v.r.PostFormValue("channel"), To: v.r.PostFormValue("to")}
	return v.backToJob(v.session.Unsubscribe(v.ctx, cmp.Or(v.r.PostFormValue("array"), v.r.PathValue("id")), []recipient.Recipient{to}))
}

func (v *visit) backToJob(err error) error {
	if err != nil {
		return err
	}
	return v.redirect(v.frame("", "").To("jobs", v.r.PathValue("id")) + "#told")
}
