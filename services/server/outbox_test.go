package server

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/courier"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/webhook"
	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestAMessageThatWaitedIsWrittenAgainUnlessAProgramReadsIt(t *testing.T) {
	s := newSite(t)
	bodies := make(chan string, 8)
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { bodies <- string(must(io.ReadAll(r.Body))) }))
	defer endpoint.Close()
	s.options.Settings.Channels.Webhooks = map[string]webhook.Settings{"program": {URL: endpoint.URL}, "chat": {URL: endpoint.URL, Format: webhook.FormatSlack}}
	p := s.start()

	atStep := func(step int64) incident.Incident {
		return incident.Incident{
			ID: "a", State: incident.StateOpen,
			Findings: []event.Finding{{Kind: "link_degraded", Severity: event.Critical, Headline: "a link is down", Detected: time.Now().Add(-time.Hour)}},
			Jobs: []incident.Job{
				{Job: "1", Run: "1", User: "ann", Findings: []int{0}, LastStep: &step},
				{Job: "2", Run: "2", User: "bob", Findings: []int{0}, Name: "secret"},
			},
		}
	}
	p.Home.Index.Put(atStep(98765), 1)
	ann := incident.Viewer{User: "ann"}
	then, _ := new(atStep(12345)).For(ann)

	for _, c := range []struct {
		channel, to string
		waited      time.Duration
		want, lack  string
	}{
		{recipient.ChannelSlack, "#prompt", 0, "12345", "98765"},
		{recipient.ChannelSlack, "#late", time.Hour, "98765", "12345"},
		{recipient.ChannelWebhook, "chat", time.Hour, "98765", "12345"},
		{recipient.ChannelWebhook, "program", time.Hour, "12345", "98765"},
	} {
		check(t, p.Home.owe(t.Context(), notify.Delivery{
			ID: c.to, Thread: c.to, Created: time.Now().Add(-c.waited), Recipient: recipient.Recipient{Channel: c.channel, To: c.to},
			Viewer: ann, Reason: notify.ReasonOpened, Incident: &then,
		}, courier.Turn{}))
		var sent string
		bustest.Await(t, "the message to "+c.to, func() bool {
			if len(bodies) > 0 {
				sent = <-bodies
			} else if posts := s.slack.MessagesTo(c.to); len(posts) > 0 {
				sent = posts[0].Blocks
			}
			return sent != ""
		})
		mt.Contains(t, sent, c.want)
		mt.Lacks(t, sent, c.lack, "secret")
	}
}
