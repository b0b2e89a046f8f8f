package notify

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// world plays a timeline of jobs and findings through the correlator and the notifier, a second at a time.
type world struct {
	t        *testing.T
	settings route.Settings
	now      time.Time
	state    struct {
		Timeline   jobs.Timeline
		Correlator incident.Correlator
		Notifier   Notifier
	}
	stored map[string]incident.Incident
	sent   []Delivery
	read   int
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, settings: route.DefaultSettings(), now: time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC), stored: map[string]incident.Incident{}}
	w.settings.Site.Kinds = kinds.Names()
	w.settings.Site.MailDomain = "example.org"
	w.settings.Operators = route.Contact{Slack: route.List{"#oncall"}}
	w.settings.Accounts = map[string]route.Contact{"vision": {Slack: route.List{"#vision"}}, "sp*": {Slack: route.List{"#speech"}}}
	return w
}

func (w *world) Timeline() *jobs.Timeline      { return &w.state.Timeline }
func (w *world) NodeClock(string) time.Time    { return w.now }
func (w *world) RunClock(string) time.Time     { return w.now }
func (w *world) LastStep(string) (int64, bool) { return 120, true }

var kinds = detectors.DefaultSettings().Catalog()

func (w *world) Kinds() kind.Catalog { return kinds }

// start runs a job of user uID on GPUs given as "node:index".
func (w *world) start(id, account string, gpus []string, change ...func(*event.JobSpec)) {
	spec := &event.JobSpec{State: event.StateRunning, User: "u" + id, Account: account, Nodes: map[string][]string{}, Started: w.now.Add(-time.Hour)}
	for _, gpu := range gpus {
		node, index, _ := strings.Cut(gpu, ":")
		spec.Nodes[node] = append(spec.Nodes[node], index)
	}
	for _, f := range change {
		f(spec)
	}
	w.state.Timeline.Record(&event.Event{Type: event.TypeJob, Time: w.now, Job: id, Spec: spec})
}

func on(gpus ...string) []string { return gpus }

func (w *world) end(id string, state event.State) {
	w.state.Timeline.Record(&event.Event{Type: event.TypeJob, Time: w.now, Job: id, Spec: &event.JobSpec{State: state}})
}

func (w *world) finding(kind event.Kind, headline string) event.Finding {
	f := event.Finding{Kind: kind, Severity: event.Warning, Headline: headline, Onset: w.now.Add(-30 * time.Second), Detected: w.now}
	if slices.Contains([]event.Kind{"training_stalled", "training_crashed", "gpu_fault", "loss_nonfinite"}, kind) {
		f.Severity = event.Critical
	}
	return f
}

func (w *world) onDevice(kind event.Kind, family event.Family, node, device string) event.Finding {
	f := w.finding(kind, fmt.Sprintf("%s on %s has %s", device, node, kind))
	f.Family, f.Node, f.Device, f.Subject, f.Predicate = family, node, device, device, "has "+string(kind)
	return f
}

func (w *world) throttled(node, gpu string) event.Finding {
	f := w.onDevice("gpu_throttling", event.FamilyGPU, node, gpu)
	f.Headline = fmt.Sprintf("GPU %s on %s is thermally throttled", gpu, node)
	return f
}

func (w *world) inJob(kind event.Kind, job, headline string) event.Finding {
	f := w.finding(kind, headline)
	f.Job = job
	return f
}

func (w *world) crash(job string, class event.ErrorClass) event.Finding {
	f := w.inJob("training_crashed", job, "has crashed")
	f.Variant, f.Onset = string(class), w.now
	return f
}

func (w *world) report(findings ...event.Finding) {
	for _, f := range findings {
		run := ""
		f.Headline = cmp.Or(f.Headline, "is unwell")
		if f.Job != "" {
			run = w.state.Timeline.Note(&event.Event{Job: f.Job}).Key
		}
		w.state.Correlator.Report("", f, run, w)
	}
}

func (w *world) close(findings ...event.Finding) {
	for _, f := range findings {
		f.Closed, f.Ended = true, w.now
		w.report(f)
	}
}

func (w *world) pass(d time.Duration) {
	for end := w.now.Add(d); w.now.Before(end); {
		w.now = w.now.Add(min(max(d/120, time.Second), end.Sub(w.now)))
		w.state.Notifier.Update(&w.settings, "", w.state.Correlator.Incidents(w.now, w), w.now)
		w.sent = append(w.sent, w.state.Notifier.Plan(&w.settings, &w.state.Timeline, w.now, false)...)
		for _, inc := range w.state.Notifier.Changed() {
			w.stored[inc.ID] = inc
		}
	}
}

func (w *world) restart() {
	saved, err := json.Marshal(&w.state)
	if err != nil {
		w.t.Fatal(err)
	}
	w.state = (&world{}).state
	if err := json.Unmarshal(saved, &w.state); err != nil {
		w.t.Fatal(err)
	}
	w.state.Timeline.Index()
}

func (w *world) command(job string, c event.Command) {
	e := &event.Event{Job: job, Time: w.now, Command: &c}
	switch c.Action {
	case event.ActionSubscribe, event.ActionUnsubscribe:
		w.state.Notifier.Subscribe(job, &c, w.now)
	case event.ActionSilence, event.ActionUnsilence:
		w.state.Notifier.Silence(e, w.now)
	case event.ActionAcknowledge, event.ActionFalseAlarm:
		w.state.Notifier.Mark(e, w.now)
	default:
		w.state.Notifier.Settle(&c, w.now)
	}
}

// expect lets time pass, and checks the notifications since the last check, as "recipient reason".
func (w *world) expect(after time.Duration, want ...string) {
	w.t.Helper()
	w.pass(after)
	var got []string
	for _, d := range w.sent[w.read:] {
		if d.Reason != ReasonEdited {
			got = append(got, strings.TrimSuffix(d.To, "@example.org")+" "+string(d.Reason))
		}
	}
	w.read = len(w.sent)
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		w.t.Errorf("by %s got %q, want %q", w.now.Format(time.TimeOnly), got, want)
	}
}

// incidents checks how many are listed, and returns them in the order opened.
func (w *world) incidents(want int) (listed []incident.Incident) {
	w.t.Helper()
	for _, inc := range w.stored {
		if inc.MergedInto == "" {
			listed = append(listed, inc)
		}
	}
	if len(listed) != want {
		w.t.Fatalf("got %d incidents, want %d: %+v", len(listed), want, listed)
	}
	slices.SortFunc(listed, func(a, b incident.Incident) int { return int(a.Number - b.Number) })
	return listed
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
