package notify

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident/incidenttest"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// world plays a timeline of jobs and findings through the correlator and the notifier, a second at a time.
type world struct {
	*incidenttest.World
	t        *testing.T
	settings route.Settings
	notifier Notifier
	sent     []Delivery
	read     int
}

func newWorld(t *testing.T) *world {
	w := &world{World: incidenttest.NewWorld(t, kinds), t: t, settings: route.DefaultSettings()}
	w.Next = w.notify
	w.settings.Site.Kinds = kinds.Names()
	w.settings.Site.MailDomain = "example.org"
	w.settings.Operators = route.Contact{Slack: route.List{"#oncall"}}
	w.settings.Accounts = map[string]route.Contact{"vision": {Slack: route.List{"#vision"}}, "sp*": {Slack: route.List{"#speech"}}}
	return w
}

func (w *world) notify(changed incident.Changes) []incident.Incident {
	w.notifier.Update(&w.settings, "", changed, w.Now)
	w.sent = append(w.sent, w.notifier.Plan(&w.settings, &w.State.Timeline, w.Now, false)...)
	return w.notifier.Changed()
}

var kinds = detectors.DefaultSettings().Catalog()

func on(gpus ...string) []string { return gpus }

func (w *world) end(id string, state event.State) {
	w.State.Timeline.Record(&event.Event{Type: event.TypeJob, Time: w.Now, Job: id, Spec: &event.JobSpec{State: state}})
}

func (w *world) close(findings ...event.Finding) {
	for _, f := range findings {
		f.Closed, f.Ended = true, w.Now
		w.Report(f)
	}
}

func (w *world) restart() {
	kept := []any{&w.State, &w.notifier}
	saved, err := json.Marshal(kept)
	if err != nil {
		w.t.Fatal(err)
	}
	w.State, w.notifier = incidenttest.State{}, Notifier{}
	if err := json.Unmarshal(saved, &kept); err != nil {
		w.t.Fatal(err)
	}
	w.State.Timeline.Index()
}

func (w *world) command(job string, c event.Command) {
	e := &event.Event{Job: job, Time: w.Now, Command: &c}
	switch c.Action {
	case event.ActionSubscribe, event.ActionUnsubscribe:
		w.notifier.Subscribe(job, &c)
	case event.ActionSilence, event.ActionUnsilence:
		w.notifier.Silence(e, w.Now)
	case event.ActionAcknowledge, event.ActionFalseAlarm, event.ActionUndoFalseAlarm:
		w.notifier.Mark(e, w.Now)
	default:
		w.notifier.Settle(&c, w.Now)
	}
}

// expect lets time pass, and checks the notifications since the last check, as "recipient reason".
func (w *world) expect(after time.Duration, want ...string) {
	w.t.Helper()
	w.Pass(after)
	var got []string
	for _, d := range w.sent[w.read:] {
		if d.Reason != ReasonEdited {
			got = append(got, strings.TrimSuffix(d.To, "@example.org")+" "+string(d.Reason))
		}
	}
	w.read = len(w.sent)
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		w.t.Errorf("by %s got %q, want %q", w.Now.Format(time.TimeOnly), got, want)
	}
}

func (w *world) lastTo(to string) Delivery {
	w.t.Helper()
	for _, d := range slices.Backward(w.sent) {
		if d.To == to {
			return d
		}
	}
	w.t.Fatalf("nothing was sent to %s", to)
	return Delivery{}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

const soon = 15 * time.Second
