package notify

import (
	"slices"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// lose forgets all but the jobs and the silences, and ends the one stored incident.
func (w *world) lose() []Delivery {
	w.State.Correlator, w.notifier = incident.Correlator{}, Notifier{Silences: w.notifier.Silences}
	_, endings := w.notifier.EndLost(&w.settings, &w.State.Timeline, w.Incidents(1)[0], w.Now)
	w.sent, w.read = append(w.sent, endings...), len(w.sent)
	return endings
}

func TestALostIncidentEndsForProgramsAndForPeopleWhoAreNotMuted(t *testing.T) {
	w := newWorld(t)
	w.settings.Operators.Webhook = route.List{"pager"}
	for _, job := range []string{"1", "2", "3"} {
		w.Start(job, "", on("n01:"+job))
	}
	w.Report(w.OnDevice("link_degraded", event.FamilyNetwork, "n01", "mlx5_0/1"))
	w.expect(soon, "#oncall opened", "pager opened", "u1 opened", "u2 opened", "u3 opened")
	w.end("3", event.StateCompleted)
	w.expect(soon, "u3 resolved")
	for _, to := range []string{"pager", "u2@example.org"} {
		w.command("", event.Command{Action: event.ActionSilence, Operator: true, Channel: w.lastTo(to).Channel, To: to, Until: w.Now.Add(time.Hour)})
	}

	for _, d := range w.lose() {
		equal(t, "the outcome for "+d.To, d.Incident.Outcome, incident.OutcomeUnknown)
	}
	w.expect(soon, "#oncall resolved", "pager resolved", "u1 resolved")
	equal(t, "the jobs that an owner sees", len(w.lastTo("u1@example.org").Incident.Jobs), 1)
	equal(t, "the jobs that the pager sees", len(w.lastTo("pager").Incident.Jobs), 3)
}

func TestALostIncidentEndsEveryAlertThatWasMergedIntoIt(t *testing.T) {
	w := newWorld(t)
	w.settings.Operators = route.Contact{Webhook: route.List{"pager"}}
	w.Start("1", "", on("n01:0"))
	w.Start("2", "", on("n01:1"))
	w.settings.Site.MailDomain = ""
	w.Report(w.InJob("step_slowdown", "1", "is slower"), w.InJob("step_slowdown", "2", "is slower"))
	w.expect(soon, "pager opened", "pager opened")
	opened := []string{w.sent[0].Thread, w.sent[1].Thread}
	w.Report(w.OnDevice("link_degraded", event.FamilyNetwork, "n01", "mlx5_0/1"))
	w.Pass(time.Minute)

	var ended []string
	for _, d := range w.lose() {
		ended = append(ended, d.Thread)
	}
	slices.Sort(opened)
	slices.Sort(ended)
	if !slices.Equal(ended, opened) {
		t.Errorf("the threads %q were ended, want %q", ended, opened)
	}
}
