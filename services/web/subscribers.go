package web

import (
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// told is the part of a job's page that says who hears of it.
type told struct {
	Routes []route.Route
}

func (v *visit) whoIsTold(job *engine.Job) (t told, err error) {
	t.Routes, err = v.session.Routes(v.ctx, job.Job)
	return t, err
}

func (*site) subscribe(v *visit) error {
	to := recipient.Recipient{Channel: recipient.ChannelEmail, To: strings.TrimSpace(v.r.PostFormValue("to"))}
	if !strings.Contains(to.To, "@") {
		to.Channel = recipient.ChannelSlack
	}
	return v.backToJob(v.session.Subscribe(v.ctx, v.r.PathValue("id"), []recipient.Recipient{to}, event.Severity(v.r.PostFormValue("severity")), nil, false))
}

func (*site) unsubscribe(v *visit) error {
	to := recipient.Recipient{Channel: v.r.PostFormValue("channel"), To: v.r.PostFormValue("to")}
	return v.backToJob(v.session.Unsubscribe(v.ctx, v.r.PathValue("id"), []recipient.Recipient{to}))
}

func (v *visit) backToJob(err error) error {
	if err != nil {
		return err
	}
	return v.redirect(v.frame("", "").To("jobs", v.r.PathValue("id")) + "#told")
}

type typedSubscription struct{ To, Severity, Problem string }
