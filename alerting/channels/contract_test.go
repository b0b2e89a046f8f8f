package channels_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/channels"
	"github.com/jobwatch-hpc/jobwatch/alerting/courier"
	"github.com/jobwatch-hpc/jobwatch/alerting/email"
	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/slack"
	"github.com/jobwatch-hpc/jobwatch/alerting/webhook"
	"github.com/jobwatch-hpc/jobwatch/internal/slacktest"
	"github.com/jobwatch-hpc/jobwatch/internal/smtptest"
)

// service is the far end of a channel.
type service struct {
	to recipient.Recipient
	// settings point the channel at the service, or at another host and port.
	settings func(address string) channels.Settings
	address  string
	// received is the text of each message, and failNext refuses the next one.
	received func() []string
	failNext func(permanently bool)
}

func choose[T any](first bool, a, b T) T { return map[bool]T{true: a, false: b}[first] }

func hostOf(url string) string { return strings.Split(url, "/")[2] }

func texts[T any](list func() []T, text func(T) string) func() []string {
	return func() (all []string) {
		for _, item := range list() {
			all = append(all, text(item))
		}
		return all
	}
}

func mailService(t *testing.T) service {
	relay := smtptest.New(t, smtptest.Options{})
	return service{
		to: recipient.Recipient{Channel: recipient.ChannelEmail, To: "u1001@example.org"}, address: hostOf(relay.URL),
		settings: func(address string) channels.Settings {
			return channels.Settings{Email: email.Settings{SMTP: "smtp://" + address, Domain: "example.org"}}
		},
		received: texts(relay.Mails, func(m smtptest.Mail) string { return m.Parts["text/plain"] }),
		failNext: func(permanently bool) { relay.Fail(choose(permanently, 550, 451)) },
	}
}

func slackService(t *testing.T) service {
	workspace := slacktest.New(t)
	return service{
		to: recipient.Recipient{Channel: recipient.ChannelSlack, To: "#vision"}, address: hostOf(workspace.URL),
		settings: func(address string) channels.Settings {
			return channels.Settings{Slack: slack.Settings{TokenFile: workspace.TokenFile, APIURL: "http://" + address + "/api"}}
		},
		received: texts(workspace.Messages, func(m slacktest.Message) string { return m.Text }),
		failNext: func(permanently bool) {
			workspace.Fail("chat.postMessage", slacktest.Fault{Error: choose(permanently, "is_archived", "internal_error")})
		},
	}
}

func hookService(format, path string) service {
	return service{
		to: recipient.Recipient{Channel: recipient.ChannelWebhook, To: "hook"},
		settings: func(address string) channels.Settings {
			return channels.Settings{Webhooks: map[string]webhook.Settings{"hook": {Format: format, URL: "http://" + address + path}}}
		},
	}
}

func slackHookService(t *testing.T) service {
	workspace, s := slacktest.New(t), hookService(webhook.FormatSlack, "/services/hook")
	s.address, s.received = hostOf(workspace.URL), texts(workspace.Messages, func(m slacktest.Message) string { return m.Text })
	s.failNext = func(permanently bool) {
		workspace.Fail("webhook", slacktest.Fault{Status: choose(permanently, 410, 500)})
	}
	return s
}

func httpService(format string) func(*testing.T) service {
	return func(t *testing.T) service {
		var mu sync.Mutex
		var bodies []string
		status := 0
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			mu.Lock()
			defer mu.Unlock()
			if status != 0 {
				w.WriteHeader(status)
			} else if len(body) > len("[]") {
				bodies = append(bodies, string(body))
			}
			status = 0
		}))
		t.Cleanup(server.Close)
		s := hookService(format, "/services/hook")
		s.address = hostOf(server.URL)
		s.received = func() []string { mu.Lock(); defer mu.Unlock(); return slices.Clone(bodies) }
		s.failNext = func(permanently bool) { mu.Lock(); defer mu.Unlock(); status = choose(permanently, 400, 503) }
		return s
	}
}

func (s service) open(t *testing.T, address string) channel.Set {
	t.Helper()
	set, err := channels.Open(s.settings(address))
	if err != nil {
		t.Fatal(err)
	}
	return set
}

// send uses a new channel each time, which Slack's pace between posts does not hold up.
func (s service) send(ctx context.Context, t *testing.T, d notify.Delivery, thread channel.Thread) (channel.Thread, error) {
	return s.open(t, s.address)[s.to.Channel].Send(ctx, mt.Composer(t).Compose(d), thread)
}

// listen gives the address of a server that hands each connection to serve.
func listen(t *testing.T, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serve(conn)
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

var contract = map[string]func(*testing.T, service){
	"a message has the essentials": func(t *testing.T, s service) {
		if _, err := s.send(t.Context(), t, mt.Throttled(s.to, notify.ReasonOpened), nil); err != nil || len(s.received()) != 1 {
			t.Fatalf("received %q: %v", s.received(), err)
		}
		mt.Contains(t, s.received()[0], "Job 4242 is 38% slower", "10:20 UTC", "n01", "1,980 MHz", "1040", "resubmit", "/runbooks/gpu_throttling")
	},
	"a finished job has the essentials, and is no alert": func(t *testing.T, s service) {
		_, err := s.send(t.Context(), t, mt.Finished(s.to), nil)
		want := choose(s.settings(s.address).Site("").Can(s.to).Expires, 0, 1)
		if err != nil || len(s.received()) != want {
			t.Fatalf("received %q: %v", s.received(), err)
		}
		for _, text := range s.received() {
			mt.Contains(t, text, "Job 25_1 (pretrain) completed", "3 h", "n01 and n02", "1000 of 1000", "step-1000.pt", "slurm-25_1.out")
		}
	},
	"an edit notifies nobody": func(t *testing.T, s service) {
		thread, _ := s.send(t.Context(), t, mt.Throttled(s.to, notify.ReasonOpened), nil)
		if _, err := s.send(t.Context(), t, mt.Throttled(s.to, notify.ReasonEdited), thread); err != nil || len(s.received()) != 1 {
			t.Errorf("received %q: %v", s.received(), err)
		}
	},
	"every reason goes through at any size": func(t *testing.T, s service) {
		var thread channel.Thread
		for _, reason := range mt.Reasons() {
			d := mt.Crowded(s.to, reason, strings.Repeat("&<é\n", 150))
			d.Digest = d.Digest[:min(len(d.Digest), 2)]
			next, err := s.send(t.Context(), t, d, choose(d.Thread != "", thread, nil))
			if thread = next; err != nil {
				t.Errorf("%s: %v", reason, err)
			}
		}
	},
	"failures say whether to retry": func(t *testing.T, s service) {
		for _, permanently := range []bool{false, true} {
			s.failNext(permanently)
			_, err := s.send(t.Context(), t, mt.Throttled(s.to, notify.ReasonOpened), nil)
			if err == nil || channel.IsPermanent(err) != permanently || len(s.received()) != 0 {
				t.Errorf("permanently %t: %v", permanently, err)
			}
		}
	},
	"a broken service is retried, fails its check and shows no secret": func(t *testing.T, s service) {
		s.address = listen(t, func(net.Conn) {})
		_, err := s.send(t.Context(), t, mt.Throttled(s.to, notify.ReasonOpened), nil)
		if checked := channels.Check(t.Context(), s.settings(s.address)); err == nil || channel.IsPermanent(err) || checked[0].Err == nil {
			t.Errorf("send: %v; check: %v", err, checked)
		}
		mt.Lacks(t, fmt.Sprint(err), "/services/hook", slacktest.Token)
	},
	"a silent service is left when the context ends": func(t *testing.T, s service) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		s.address = listen(t, func(conn net.Conn) { cancel(); _, _ = io.Copy(io.Discard, conn) })
		if _, err := s.send(ctx, t, mt.Throttled(s.to, notify.ReasonOpened), nil); err == nil || channel.IsPermanent(err) {
			t.Errorf("got %v", err)
		}
	},
	"a check sends nothing, and a test message does": func(t *testing.T, s service) {
		set := s.open(t, s.address)
		if err := set[s.to.Channel].Check(t.Context()); err != nil || len(s.received()) != 0 {
			t.Fatalf("received %q: %v", s.received(), err)
		}
		if err := courier.SendTest(t.Context(), set, s.to); err != nil {
			t.Fatal(err)
		}
		mt.Contains(t, strings.Join(s.received(), ""), "Test message from jobwatch")
	},
}

func TestEveryChannelKeepsTheContract(t *testing.T) {
	for name, start := range map[string]func(*testing.T) service{
		"email": mailService, "slack": slackService, "slack webhook": slackHookService,
		"json": httpService(webhook.FormatJSON), "alertmanager": httpService(webhook.FormatAlertmanager),
	} {
		for rule, test := range contract {
			t.Run(name+"/"+rule, func(t *testing.T) { test(t, start(t)) })
		}
	}
}

func TestOpenNamesEachBadSetting(t *testing.T) {
	missing := t.TempDir() + "/missing"
	_, err := channels.Open(channels.Settings{
		Email: email.Settings{SMTP: "mail.example.org"}, Slack: slack.Settings{TokenFile: missing},
		Webhooks: map[string]webhook.Settings{"a": {URLFile: missing}, "b": {Format: "xml"}},
	})
	mt.Contains(t, fmt.Sprint(err), "smtp must look like", "slack.token_file", "webhooks.a.url_file", "webhooks.b: format")
}

func TestSite(t *testing.T) {
	s := channels.Settings{
		Slack: slack.Settings{TokenFile: "token"}, Webhooks: map[string]webhook.Settings{"am": {Format: webhook.FormatAlertmanager}, "other": {}},
	}
	if site := s.Site(""); !site.DirectMessages || !slices.Equal(site.Refreshed, []string{"am"}) {
		t.Errorf("%+v", site)
	}
	if s.Slack.DirectMessages = new(false); s.Site("").DirectMessages {
		t.Error("direct messages stayed on")
	}
}
