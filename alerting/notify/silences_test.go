package notify

import (
	"fmt"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestASilenceCoversEveryNodeThatItNames(t *testing.T) {
	for _, nodes := range []string{"n03,n04", "n[03-04]", "n0[3-4]", "n0[!5]", "n03.example.org n?4"} {
		w := newWorld(t)
		w.command("", event.Command{Action: event.ActionSilence, Operator: true, Nodes: nodes, Until: w.Now.Add(time.Hour)})
		w.Report(w.Throttled("n03", "0"), w.Throttled("n04", "0"), w.Throttled("n05", "0"))
		w.expect(soon, "#oncall opened")
		equal(t, "with "+nodes+" muted, the node told of", w.lastTo("#oncall").Incident.Cause.Node, "n05")
	}
}

func TestAFaultOnSeveralNodesIsMutedOnlyIfAllAre(t *testing.T) {
	for nodes, want := range map[string]int{"n[01-03]": 0, "n[01-02]": 1} {
		w := newWorld(t)
		w.command("", event.Command{Action: event.ActionSilence, Operator: true, Nodes: nodes, Until: w.Now.Add(time.Hour)})
		for _, node := range []string{"n01", "n02", "n03"} {
			w.Report(w.OnDevice("metadata_stall", event.FamilyStorage, node, "scratch"))
		}
		w.Pass(soon)
		equal(t, "the messages with "+nodes+" muted", len(w.sent), want)
	}
}

func TestAPlannedSilenceMutesOnlyFromItsStart(t *testing.T) {
	w := newWorld(t)
	w.command("", event.Command{Action: event.ActionSilence, Operator: true, Nodes: "n*", From: w.Now.Add(10 * time.Minute), Until: w.Now.Add(20 * time.Minute)})
	w.Report(w.Throttled("n01", "0"))
	w.expect(11*time.Minute, "#oncall opened")
	w.restart()
	w.Report(w.Throttled("n02", "0"))
	w.expect(8 * time.Minute)
	w.expect(2*time.Minute, "#oncall opened")
}

func TestAUsersSilencesAreCappedAndAnOperatorsAreNot(t *testing.T) {
	w := newWorld(t)
	flood := func(by string, operator bool, jobs int) int {
		before := len(w.notifier.Silences)
		for i := range route.MaxSilences + 10 {
			w.command(fmt.Sprint(i%jobs), event.Command{Action: event.ActionSilence, ID: fmt.Sprint(by, i), By: by, Operator: operator, Until: w.Now.Add(time.Hour)})
		}
		return len(w.notifier.Silences) - before
	}
	equal(t, "those on one job", flood("u1", false, 1), route.MaxSilencesOfJob)
	equal(t, "those on many", flood("u2", false, 500), route.MaxSilences)
	equal(t, "an operator's", flood("root", true, 1), route.MaxSilences+10)
}

func TestSilencesThatRanOutLeaveTheStore(t *testing.T) {
	w := newWorld(t)
	w.command("1", event.Command{Action: event.ActionSilence, ID: "old", Until: w.Now.Add(time.Second)})
	w.Pass(soon)
	changed := w.notifier.Silence(&event.Event{Job: "1", Command: &event.Command{Action: event.ActionSilence, ID: "new", Until: w.Now.Add(time.Hour)}}, w.Now)
	if len(changed) != 2 || changed[0].ID != "old" || changed[0].Until.After(w.Now) || changed[1].ID != "new" {
		t.Errorf("the changes are %+v", changed)
	}
}
