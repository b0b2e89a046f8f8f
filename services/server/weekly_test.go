package server

import (
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/smtptest"
)

func TestAWeeklyMailGoesOnceThoughTheServerCrashesBeforeNotingThat(t *testing.T) {
	s := newSite(t)
	relay, own := smtptest.New(t, smtptest.Options{}), &s.options.Settings
	own.Channels.Email.SMTP, own.Channels.Email.From = relay.URL, "jobwatch@example.org"
	own.Alerting.Accounts = map[string]route.Contact{"vision": {Slack: route.List{"#vision"}}, "*": {Weekly: true, Email: route.List{"lead@example.org"}, Kinds: []event.Kind{"queue_wait"}}}
	end := time.Now().Add(-time.Hour)
	own.Alerting.Alerts.WeeklyAt = route.WeekTime(end.Format("Monday 15:04"))
	// week starts the server, and returns once it has dealt with the week. It is then as if it had crashed just before noting that.
	week := func() *process {
		p := s.start()
		weeks := must(bus.OpenKV[time.Time](t.Context(), p.Bus, bus.Bucket{Name: "weekly-" + p.Home.Name()}))
		bustest.Await(t, "the week to be dealt with", func() bool {
			_, err := weeks.Get(t.Context(), weeklyKey)
			return err == nil
		})
		check(t, weeks.Delete(t.Context(), weeklyKey))
		return p
	}
	lose := func(p *process, account string) {
		opened := end.Add(-time.Hour)
		check(t, p.Home.Incidents.Put(t.Context(), account, incident.Incident{
			ID: account, Opened: opened, Findings: []event.Finding{{Kind: "gpu_idle", Severity: event.Warning, Job: "1", Detected: opened}},
			Jobs: []incident.Job{{Job: "1", User: "ann", Account: account, GPUHoursLost: 12.5, Findings: []int{0}}},
		}))
	}
	await := func(n int) {
		bustest.Await(t, "a weekly mail", func() bool { return len(relay.Mails()) >= n })
		p := "Account " + []string{"vision", "zoology"}[n-1] + " lost about 12.50 GPU-hours in 1 incident"
		if mails := relay.Mails(); len(mails) != n || !strings.Contains(mails[n-1].Subject, p) || !strings.Contains(mails[n-1].Parts["text/plain"], "User ann: 12.50") {
			t.Fatalf("got %+v", mails)
		}
	}

	p := week()
	lose(p, "vision")
	p.stop()
	p = week()
	await(1)
	p.awaitMetric(`jobwatch_deliveries_total{channel="email",cluster="",outcome="delivered"} 1`)
	// One recipient's mails go in order, so a repeat would come before this account's.
	lose(p, "zoology")
	s.crash(p)
	week()
	await(2)
}
