package message_test

import (
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestAMessageThatWaitedHasThePresentFiguresOrSaysThatItHasNot(t *testing.T) {
	due := time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)
	slow := func(step int64, closed bool) *incident.Incident {
		whole := incident.Incident{
			ID: "a", State: incident.StateOpen, Findings: []event.Finding{{Kind: "link_down", Severity: event.Critical, Headline: "a link is down", Detected: due, Closed: closed}},
			Jobs: []incident.Job{
				{Job: "1", Run: "1", User: "ann", Findings: []int{0}, LastStep: &step, GPUHoursLost: float64(step) / 100},
				{Job: "2", Run: "2", User: "bob", Findings: []int{0}, Name: "secret"},
			},
		}
		return &whole
	}
	ann := incident.Viewer{User: "ann"}
	view, _ := slow(100, false).For(ann)
	reminder := notify.Delivery{ID: "d", Created: due, Viewer: ann, Reason: notify.ReasonReminder, Incident: &view}
	digest := notify.Delivery{ID: "d", Created: due, Viewer: ann, Reason: notify.ReasonDigest, Digest: []incident.Incident{view}}
	for name, c := range map[string]struct {
		delivery   notify.Delivery
		waited     time.Duration
		stored     *incident.Incident
		want, lack []string
	}{
		"on time":      {reminder, time.Second, slow(900, false), []string{"step: 100", "about 1 so far"}, []string{"delayed"}},
		"late":         {reminder, time.Hour, slow(900, false), []string{"step: 900", "about 9 so far", "still going on", "due at 10:00 UTC"}, []string{"secret"}},
		"a day late":   {reminder, 20 * time.Hour, slow(900, false), []string{"due at 2 Mar 10:00 UTC"}, nil},
		"since ended":  {reminder, time.Hour, slow(900, true), []string{"Recovered", "Last step then: 900"}, []string{"still going on", "so far"}},
		"not stored":   {reminder, time.Hour, nil, []string{"step: 100", "its figures are from 10:00 UTC"}, nil},
		"late, digest": {digest, time.Hour, slow(900, true), []string{"0 still open", "due at 10:00 UTC"}, nil},
	} {
		d := c.delivery.At(due.Add(c.waited), func(string) *incident.Incident { return c.stored })
		text := strings.Join(strings.Fields(message.Composer{Zone: time.UTC}.Compose(d).Text()), " ")
		for _, want := range c.want {
			if !strings.Contains(text, want) || d.ID != "d" {
				t.Errorf("%s: %s lacks %q:\n%s", name, d.ID, want, text)
			}
		}
		for _, lack := range c.lack {
			if strings.Contains(text, lack) {
				t.Errorf("%s: it says %q:\n%s", name, lack, text)
			}
		}
	}
	if *view.Jobs[0].LastStep != 100 || digest.Digest[0].State != incident.StateOpen {
		t.Error("the stored delivery was changed")
	}
}
