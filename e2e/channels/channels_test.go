//go:build e2e

// Package channels tests delivery against the real Mailpit and Alertmanager.
package channels

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/channels"
	"github.com/jobwatch-hpc/jobwatch/alerting/courier"
	"github.com/jobwatch-hpc/jobwatch/alerting/email"
	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/webhook"
	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// sender checks the channels, and returns a function that sends a delivery through a courier.
func sender(t *testing.T, settings channels.Settings) func(notify.Delivery) {
	for _, checked := range channels.Check(t.Context(), settings) {
		if checked.Err != nil {
			t.Fatalf("%s: %v", checked.Name, checked.Err)
		}
	}
	set, err := channels.Open(settings)
	if err != nil {
		t.Fatal(err)
	}
	composer := mt.Composer(t)
	composer.Chart = func(context.Context, notify.Delivery) ([]byte, error) { return []byte("\x89PNG\r\n\x1a\n"), nil }
	c := courier.New(courier.Config{Channels: set, Composer: composer, Done: func(r courier.Result) {
		if r.Outcome != courier.Delivered {
			t.Errorf("%s was %s: %v", r.Delivery.ID, r.Outcome, r.Err)
		}
	}})
	t.Cleanup(c.Close)
	return func(d notify.Delivery) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		c.Add(d)
		if err := c.Drain(ctx); err != nil {
			t.Fatal(err)
		}
	}
}

func TestMailpitGetsAThreadWithItsChart(t *testing.T) {
	mailpit := lab.StartMailpit(t)
	send := sender(t, channels.Settings{Email: email.Settings{SMTP: mailpit.SMTP, From: "jobwatch@example.org"}})
	owner := recipient.Recipient{Channel: recipient.ChannelEmail, To: "u1001@example.org"}
	send(mt.Throttled(owner, notify.ReasonOpened))
	send(mt.Crowded(owner, notify.ReasonUpdated, strings.Repeat("é"+mt.Hostile, 20)))
	send(mt.Throttled(owner, notify.ReasonResolved))

	mails := mailpit.MailsTo(t, owner.To)
	if len(mails) != 3 || len(mailpit.Mails(t)) != 3 {
		t.Fatalf("%d mails, want 3", len(mails))
	}
	first := mails[0]
	if want := "[Warning] Job 4242 is 38% slower: GPU 1 on n01 is thermally throttled (since 10:20 UTC)"; first.Subject != want {
		t.Errorf("subject %q, want %q", first.Subject, want)
	}
	if len(first.Inline) != 1 || first.Inline[0].ContentType != "image/png" {
		t.Fatalf("inline parts: %+v", first.Inline)
	}
	mt.Contains(t, first.Text, "91 °C", "/runbooks/gpu_throttling")
	mt.Contains(t, first.HTML, "91 °C", "cid:"+first.Inline[0].ContentID)
	mt.Contains(t, mails[1].Subject, "é<!channel>")
	for _, later := range mails[1:] {
		mt.Contains(t, strings.Join(later.Header["In-Reply-To"], ""), first.MessageID)
	}
}

func TestAlertmanagerHoldsOneAlertUntilItIsResolved(t *testing.T) {
	dir, address := t.TempDir(), lab.FreeAddress(t)
	config, base := filepath.Join(dir, "alertmanager.yml"), "http://"+address
	if err := os.WriteFile(config, []byte("route: {receiver: none}\nreceivers: [{name: none}]\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	lab.StartDaemon(t, base+"/api/v2/status", "prometheus-alertmanager",
		"--config.file="+config, "--storage.path="+dir, "--web.listen-address="+address, "--cluster.listen-address=")
	send := sender(t, channels.Settings{Webhooks: map[string]webhook.Settings{"am": {Format: webhook.FormatAlertmanager, URL: base}}})
	to := recipient.Recipient{Channel: recipient.ChannelWebhook, To: "am"}

	for _, step := range []struct {
		reason   notify.Reason
		severity event.Severity
		want     string
	}{
		{notify.ReasonOpened, event.Warning, "gpu_throttling/4242/warning;"},
		{notify.ReasonRefreshed, event.Warning, "gpu_throttling/4242/warning;"},
		{notify.ReasonUpdated, event.Critical, "gpu_throttling/4242/critical;"},
		{notify.ReasonResolved, event.Critical, ""},
	} {
		d := mt.Throttled(to, step.reason)
		d.Incident.Severity = step.severity
		send(d)
		var firing []struct{ Labels map[string]string }
		lab.GetJSON(t, base+"/api/v2/alerts", &firing)
		got := ""
		for _, a := range firing {
			got += a.Labels["alertname"] + "/" + a.Labels["job_id"] + "/" + a.Labels["severity"] + ";"
		}
		if got != step.want {
			t.Errorf("after %s, firing %q, want %q", step.reason, got, step.want)
		}
	}
}
