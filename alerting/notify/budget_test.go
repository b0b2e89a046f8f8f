package notify

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func stranger(n int) string { return fmt.Sprintf("s%d@elsewhere.example", n) }

// strangers counts the addresses outside the site that have been written to.
func (w *world) strangers() int {
	told := map[string]bool{}
	for _, d := range w.sent {
		if strings.HasSuffix(d.To, "@elsewhere.example") {
			told[d.To] = true
		}
	}
	return len(told)
}

// hang has a job of a user's, with those choices, stall.
func (w *world) hang(job, user string, spec event.JobSpec) {
	w.Start(job, "other", on("n"+job+":0"), func(s *event.JobSpec) { s.User, s.Comment, s.MailUser = user, spec.Comment, spec.MailUser })
	w.Report(w.InJob("training_stalled", job, "has stalled"))
}

func TestAUserCannotHaveEverMoreAddressesWrittenTo(t *testing.T) {
	comment := func(n int) event.JobSpec { return event.JobSpec{Comment: "jobwatch:email=" + stranger(n)} }
	subscribe := func(w *world, job string, n int, action event.Action) {
		w.command(job, event.Command{Action: action, By: "u1", Channel: "email", To: stranger(n)})
	}
	for name, c := range map[string]struct {
		ask  func(w *world, n int)
		want int
	}{
		"by subscribing in turn": {func(w *world, n int) {
			subscribe(w, "1", n-1, event.ActionUnsubscribe)
			subscribe(w, "1", n, event.ActionSubscribe)
		}, route.MaxSubscribers},
		"by changing the comment":   {func(w *world, n int) { w.hang("1", "u1", comment(n)) }, route.MaxSubscribers},
		"by changing the mail user": {func(w *world, n int) { w.hang("1", "u1", event.JobSpec{MailUser: stranger(n)}) }, route.MaxSubscribers},
		"by requeues": {func(w *world, n int) {
			spec, stall := comment(n), w.InJob("training_stalled", "1", "has stalled")
			spec.State, spec.User, spec.Started, stall.Attempt, stall.Onset = event.StateRunning, "u1", w.Now, n+1, w.Now
			began := &event.Event{Type: event.TypeJob, Time: w.Now, Job: "1", Attempt: n + 1, Spec: &spec}
			w.State.Timeline.Record(began)
			w.State.Correlator.Report("", stall, w.State.Timeline.Note(began).Key, w.World)
		}, route.MaxSubscribers},
		"by many jobs": {func(w *world, n int) { w.hang(fmt.Sprint(100+n), "u1", comment(n)) }, route.MaxAddresses},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.hang("1", "u1", event.JobSpec{})
			for n := range c.want + 10 {
				c.ask(w, n)
				w.notifier.Reconsider()
				w.Pass(7 * time.Second)
				if n == c.want {
					w.restart()
				}
			}
			equal(t, "the addresses written to", w.strangers(), c.want)
			var last *incident.Told
			for _, e := range w.notifier.Entries {
				if len(e.Threads) > c.want+5 {
					t.Errorf("an incident keeps %d threads", len(e.Threads))
				}
				if at := slices.IndexFunc(e.Threads, func(t *thread) bool { return t.To == stranger(c.want+9) }); at >= 0 {
					last = &e.Threads[at].Told
				}
			}
			if last == nil || last.Status != incident.StatusRefused || !strings.Contains(last.Error, fmt.Sprint(c.want, " different")) {
				t.Errorf("the last is listed as %+v", last)
			}

			// The user is still told, and so is anybody else's subscriber.
			w.hang("2", "u1", event.JobSpec{MailUser: "u1"})
			w.hang("3", "u3", comment(999))
			w.Pass(2 * time.Minute)
			equal(t, "the addresses written to", w.strangers(), c.want+1)
			if d := w.lastTo("u1@example.org"); !slices.ContainsFunc(append(d.Digest, *orNone(d.Incident)), func(i incident.Incident) bool { return i.Hurts("2") }) {
				t.Errorf("the owner last got %+v", d)
			}
		})
	}
}

func orNone(i *incident.Incident) *incident.Incident {
	if i == nil {
		return &incident.Incident{}
	}
	return i
}

func TestHundredsOfIncidentsAtOnceAreOneDigest(t *testing.T) {
	w := newWorld(t)
	for n := range 510 {
		w.Report(w.Throttled(fmt.Sprint("n", n), "0"))
	}
	w.Pass(10 * time.Second)
	worst := w.Throttled("last", "0")
	worst.Severity = event.Critical
	w.Report(worst)
	w.expect(30*time.Second, append(slices.Repeat([]string{"#oncall opened"}, 10), "#oncall digest")...)
	d := w.lastTo("#oncall")
	equal(t, "the first listed", d.Digest[0].Cause.Node, "last")
	equal(t, "those not listed", d.Unlisted, Unlisted{Incidents: 501 - len(d.Digest), Open: 401})
	w.command("", event.Command{Action: event.ActionDelivered, ID: d.ID})
	w.Pass(time.Second)
	for _, inc := range w.Incidents(511)[10:] {
		equal(t, "the status", inc.Recipients[0].Status, incident.StatusDelivered)
	}
}
