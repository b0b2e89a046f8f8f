package email_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/email"
	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/smtptest"
)

var owner = recipient.Recipient{Channel: recipient.ChannelEmail, To: "u1001@example.org"}

func send(t *testing.T, s email.Settings, d notify.Delivery, thread channel.Thread) (channel.Thread, error) {
	t.Helper()
	s.Domain = "example.org"
	c, err := email.New(s)
	if err != nil {
		t.Fatal(err)
	}
	composer := mt.Composer(t)
	composer.Chart = func(context.Context, notify.Delivery) ([]byte, error) { return []byte("png"), nil }
	return c.Send(t.Context(), composer.Compose(d), thread)
}

func TestMailIsThreadedAndARepeatHasTheSameID(t *testing.T) {
	relay := smtptest.New(t, smtptest.Options{})
	var thread channel.Thread
	for _, reason := range []notify.Reason{notify.ReasonOpened, notify.ReasonOpened, notify.ReasonUpdated, notify.ReasonResolved} {
		var err error
		if thread, err = send(t, email.Settings{SMTP: relay.URL}, mt.Throttled(owner, reason), thread); err != nil {
			t.Fatal(err)
		}
	}
	mails := relay.Mails()
	id, last := mails[0].Header.Get("Message-ID"), mails[3].Header
	if mails[1].Header.Get("Message-ID") != id || last.Get("Message-ID") == id || last.Get("In-Reply-To") != id || last.Get("References") != id {
		t.Errorf("the first is %s, and the last has %v", id, last)
	}
	mt.Contains(t, last.Get("Auto-Submitted")+last.Get("From"), "auto-generated", "<jobwatch@example.org>")
	mt.Contains(t, mails[0].Parts["text/html"], "1,980 MHz", `src="cid:chart.png"`, "border-top:4px solid #a15c07")
	mt.Contains(t, mails[0].Parts["image/png"], "cG5n")
}

func TestUsersTextStaysText(t *testing.T) {
	relay := smtptest.New(t, smtptest.Options{})
	d := mt.Crowded(owner, notify.ReasonOpened, mt.Hostile)
	d.Incident.ID, d.Incident.Runbook = mt.Hostile, "javascript:alert(1)"
	if _, err := send(t, email.Settings{SMTP: relay.URL}, d, nil); err != nil {
		t.Fatal(err)
	}
	m := relay.Mails()[0]
	if !slices.Equal(m.To, []string{owner.To}) || m.Header.Get("Bcc") != "" {
		t.Errorf("sent to %v with %v", m.To, m.Header)
	}
	mt.Contains(t, m.Subject, "Bcc: eve@example.org")
	mt.Lacks(t, m.Parts["text/html"], "<b>&", "<!channel>", `href="javascript`)

	for _, to := range []string{"a@example.org\r\nBcc: eve@example.org", "a@example.org, b@example.org", "u1001"} {
		d.To = to
		if _, err := send(t, email.Settings{SMTP: relay.URL}, d, nil); !channel.IsPermanent(err) {
			t.Errorf("%q: %v", to, err)
		}
	}
}

func TestEncryptionAndSigningIn(t *testing.T) {
	password := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(password, []byte("\ufeffsesame\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	signIn := email.Settings{User: "jobwatch", PasswordFile: password}
	for name, c := range map[string]struct {
		relay    smtptest.Options
		settings email.Settings
		trusted  bool
		want     string
	}{
		"plain":             {want: "plain"},
		"offered":           {relay: smtptest.Options{StartTLS: true}, want: "encrypted"},
		"off":               {relay: smtptest.Options{StartTLS: true}, settings: email.Settings{StartTLS: "off"}, want: "plain"},
		"required":          {settings: email.Settings{StartTLS: "required"}, want: "retried"},
		"STARTTLS, sign in": {relay: smtptest.Options{StartTLS: true, Password: "sesame"}, settings: signIn, trusted: true, want: "encrypted"},
		"smtps, sign in":    {relay: smtptest.Options{TLS: true, Password: "sesame"}, settings: signIn, trusted: true, want: "encrypted"},
		"wrong password":    {relay: smtptest.Options{StartTLS: true, Password: "other"}, settings: signIn, want: "retried"},
	} {
		relay := smtptest.New(t, c.relay)
		if c.settings.SMTP = relay.URL; c.trusted {
			c.settings.CAFile = relay.CAFile
		}
		_, err := send(t, c.settings, mt.Throttled(owner, notify.ReasonOpened), nil)
		got := map[bool]string{true: "refused", false: "retried"}[channel.IsPermanent(err)]
		if err == nil {
			got = map[bool]string{true: "encrypted", false: "plain"}[relay.Mails()[0].Encrypted]
		}
		if got != c.want {
			t.Errorf("%s: %s, want %s: %v", name, got, c.want, err)
		}
	}
}

func TestValidate(t *testing.T) {
	for want, s := range map[string]email.Settings{
		"smtp must look like": {SMTP: "mail.example.org:25"},
		"no credentials":      {SMTP: "smtp://me:sesame@mail.example.org"},
		"port":                {SMTP: "smtp://mail.example.org:99999"},
		"from":                {From: "jobwatch"},
		"not a domain":        {Domain: "@example.org"},
		"go together":         {User: "me"},
		"starttls":            {StartTLS: "maybe"},
	} {
		mt.Contains(t, fmt.Sprint(s.Validate()), want)
		mt.Lacks(t, fmt.Sprint(s.Validate()), "sesame")
	}
}

func TestTheGreetingHasAFullName(t *testing.T) {
	relay := smtptest.New(t, smtptest.Options{})
	for _, helo := range []string{"", "watch.hpc.example.org"} {
		if _, err := send(t, email.Settings{SMTP: relay.URL, HELO: helo}, mt.Throttled(owner, notify.ReasonOpened), nil); err != nil {
			t.Fatal(err)
		}
	}
	mt.Contains(t, relay.Mails()[0].Greeting, ".")
	mt.Contains(t, relay.Mails()[1].Greeting, "watch.hpc.example.org")
}

func TestAStormsMailsShareConnectionsAsFarAsTheRelayAllows(t *testing.T) {
	for _, c := range []struct {
		crowded      bool
		most, shared int
	}{{false, 0, 1}, {true, 3, 3}, {true, 0, 20}} {
		relay := smtptest.New(t, smtptest.Options{StartTLS: true, MailsPerConnection: c.most})
		sender, err := email.New(email.Settings{SMTP: relay.URL})
		if err != nil {
			t.Fatal(err)
		}
		m, shared := mt.Composer(t).Compose(mt.Throttled(recipient.Recipient{Channel: "email", To: "u1@example.org"}, notify.ReasonOpened)), 0
		m.Crowded = c.crowded
		for range 21 {
			if _, err := sender.Send(t.Context(), m, nil); err != nil {
				t.Fatal(err)
			}
		}
		for _, mail := range relay.Mails() {
			shared = max(shared, mail.Nth)
		}
		// On a busy host a connection may idle out before it is full.
		if len(relay.Mails()) != 21 || shared > c.shared || (shared > 1) != c.crowded {
			t.Errorf("%+v: %d mails, up to %d on one connection", c, len(relay.Mails()), shared)
		}
	}
}
