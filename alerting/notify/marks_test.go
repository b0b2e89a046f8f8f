package notify

import (
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var forVision = []event.Tenant{{Account: "vision"}}

// sharedPort has a critical fault hurt two accounts, and returns the incident's id.
func sharedPort(t *testing.T) (*world, string) {
	w := newWorld(t)
	w.settings.Alerts.RemindEvery = time.Hour
	w.settings.Operators.Escalation = &route.Contact{Slack: route.List{"#second"}}
	w.settings.Accounts = map[string]route.Contact{"vision": {Escalation: &route.Contact{Slack: route.List{"#lead"}}}}
	w.Start("1", "vision", on("n01:0"))
	w.Start("2", "speech", on("n01:1"))
	down := w.OnDevice("link_degraded", event.FamilyNetwork, "n01", "mlx5_0/1")
	down.Severity = event.Critical
	w.Report(down)
	w.expect(soon, "u1 opened", "u2 opened", "#oncall opened")
	return w, w.Incidents(1)[0].ID
}

func TestAnOwnersFalseAlarmQuietsOneAccountAndUndoingItSendsNothingAtOnce(t *testing.T) {
	w, id := sharedPort(t)
	w.command("", event.Command{Action: event.ActionFalseAlarm, Incident: id, By: "u1", For: forVision})
	w.expect(90*time.Minute, "#second escalated", "#second reminder", "#oncall reminder", "u2 reminder")
	w.restart()
	w.command("", event.Command{Action: event.ActionUndoFalseAlarm, Incident: id, By: "lead", For: forVision})
	w.expect(14 * time.Minute)
	w.restart()
	w.expect(2*time.Minute, "#lead escalated")
	w.expect(45*time.Minute, "u1 reminder", "u2 reminder", "#oncall reminder", "#second reminder")
}

func TestMarkingAndUndoingDoesNotPutOffTheOperatorsEscalation(t *testing.T) {
	w, id := sharedPort(t)
	for _, action := range []event.Action{event.ActionFalseAlarm, event.ActionUndoFalseAlarm} {
		w.command("", event.Command{Action: action, Incident: id, By: "u1", For: forVision})
		w.expect(7 * time.Minute)
	}
	w.expect(2*time.Minute, "#second escalated")
}

func TestAnOperatorsFalseAlarmQuietsAllUntilAnOperatorUndoesIt(t *testing.T) {
	w, id := sharedPort(t)
	w.command("", event.Command{Action: event.ActionFalseAlarm, Incident: id, By: "eve", Operator: true})
	w.command("", event.Command{Action: event.ActionUndoFalseAlarm, Incident: id, By: "u1", For: forVision})
	w.expect(2 * time.Hour)
	w.command("", event.Command{Action: event.ActionUndoFalseAlarm, Incident: id, By: "ada", Operator: true})
	w.expect(14 * time.Minute)
	w.expect(2*time.Minute, "#second escalated", "#lead escalated")
}

func TestAnIncidentThatIsNoLongerHeldIsAmended(t *testing.T) {
	stored := incident.Incident{ID: "old", Jobs: []incident.Job{{Job: "1", Account: "vision"}}}
	for _, action := range []event.Action{event.ActionFalseAlarm, event.ActionUndoFalseAlarm} {
		for _, a := range new(Notifier).Mark(&event.Event{Command: &event.Command{Action: action, Incident: "old", By: "u1", For: forVision}}, time.Now()) {
			a.Apply(&stored)
		}
		equal(t, "being a false alarm after "+string(action), stored.FalseAlarm != nil, action == event.ActionFalseAlarm)
	}
}

func TestAPersonalSilenceMutesItsAuthorAlone(t *testing.T) {
	w := newWorld(t)
	w.Start("1", "vision", on("n01:0"))
	w.command("1", event.Command{Action: event.ActionSilence, ID: "a", By: "u1", Personal: true, Until: w.Now.Add(time.Hour)})
	w.Report(w.InJob("training_stalled", "1", "has stalled"))
	w.expect(soon, "#vision opened")
	w.restart()
	w.expect(time.Hour, "u1 opened")
}

func TestAMarkKeepsItsTenantWhenItsIncidentIsMerged(t *testing.T) {
	w := newWorld(t)
	w.Start("1", "vision", on("n01:0"))
	w.Start("2", "speech", on("n01:1"))
	down := w.OnDevice("link_degraded", event.FamilyNetwork, "n01", "mlx5_0/1")
	down.Severity = event.Critical
	w.Report(w.InJob("training_stalled", "2", "has stalled"))
	w.Pass(soon)
	w.Report(w.InJob("training_stalled", "1", "has stalled"))
	w.Pass(soon)
	merged := w.Incidents(2)[1].ID
	w.command("", event.Command{Action: event.ActionFalseAlarm, Incident: merged, By: "lead", For: forVision})
	w.Report(down)
	w.Pass(time.Minute)
	whole := w.Incidents(1)[0]
	if whole.FalseAlarm != nil || !whole.FalseAlarmFor(whole.Jobs[0]) || whole.FalseAlarmFor(whole.Jobs[1]) {
		t.Errorf("the marks are %+v, and the operators have %+v", whole.Marks, whole.FalseAlarm)
	}
	w.command("", event.Command{Action: event.ActionUndoFalseAlarm, Incident: merged, By: "u1", For: forVision})
	w.Pass(soon)
	equal(t, "the number of marks", len(w.Incidents(1)[0].Marks), 0)
}
