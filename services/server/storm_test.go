package server

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/smtptest"
)

func TestAStormTellsEachOwnerOnceThroughARestart(t *testing.T) {
	const owners = 150
	s, relay := newSite(t), smtptest.New(t, smtptest.Options{})
	own := &s.options.Settings
	own.Channels.Email.SMTP, own.Channels.Email.Domain, own.Alerting.Accounts = relay.URL, "example.org", nil
	own.Alerting.Operators = route.Contact{Email: route.List{"oncall@example.org"}}
	var events []event.Event
	for n := range owners {
		job := running(fmt.Sprint(n), time.Now().Add(-time.Hour))
		job.Spec.Nodes = map[string][]string{"n1": {"0"}}
		events = append(events, job)
	}
	p := s.start()
	p.send(append(events, event.Event{Type: event.TypeDevice, Time: time.Now(), Node: "n1", Device: "0", Values: event.Values{{Signal: event.GPUXid, Number: 79}}})...)
	bustest.Await(t, "the first mail", func() bool { return len(relay.Mails()) > 0 })
	p.stop()

	s.start().awaitIncident("that has reached everyone", func(i incident.Incident) bool {
		return len(i.Recipients) == owners+1 && !slices.ContainsFunc(i.Recipients, func(t incident.Told) bool { return t.Status != incident.StatusDelivered })
	})
	// A mail that the stop cut short may come again, under the same id.
	ids := map[string]string{}
	for _, m := range relay.Mails() {
		if id, again := ids[m.To[0]]; again && id != m.Header.Get("Message-ID") {
			t.Errorf("%s got a second mail: %s", m.To[0], m.Subject)
		}
		ids[m.To[0]] = m.Header.Get("Message-ID")
	}
	if len(ids) != owners+1 {
		t.Errorf("%d people were mailed", len(ids))
	}
}

func TestOnlyLesserChangesOfIncidentsWaitAndTheStalestGoFirst(t *testing.T) {
	pace, changed, now := incidentPace{stored: map[string]written{}}, map[string]incident.Incident{}, time.Now()
	for n := range 2000 {
		inc := incident.Incident{ID: fmt.Sprint(n), State: incident.StateOpen}
		pace.wrote(&inc, now.Add(time.Duration(n)*time.Millisecond))
		inc.GPUHoursLost++
		changed[inc.ID] = inc
	}
	changed["new"] = incident.Incident{ID: "new"}
	changed["7"] = incident.Incident{ID: "7", State: incident.StateResolved}
	changed["8"] = incident.Incident{ID: "8", State: incident.StateOpen, Marks: []incident.Mark{{By: "u1"}}}
	news, lesser := pace.sort(changed)
	if !slices.Equal(news, []string{"7", "8", "new"}) {
		t.Errorf("the news is %v", news)
	}
	first := pace.affordable(changed, lesser, now)
	later := pace.affordable(changed, lesser[len(first):], now.Add(time.Second))
	if len(first) != 500 || first[0] != "0" || len(later) != 50 {
		t.Errorf("%d were written at once, from %s, and %d a second later", len(first), first[0], len(later))
	}
}
