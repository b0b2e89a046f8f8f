package incident

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var vision, speech = event.Tenant{Account: "vision"}, event.Tenant{Account: "speech"}

// sickPort hurts two accounts, and two users who have none.
func sickPort() Incident {
	i := Incident{State: StateOpen, Infrastructure: true, GPUHoursLost: 15, Findings: []event.Finding{{Kind: "link_degraded", Node: "n01", Blame: event.BlameCluster}}}
	for n, who := range [][2]string{{"ann", "vision"}, {"bob", "speech"}, {"cy", ""}, {"di", ""}} {
		i.Jobs = append(i.Jobs, Job{Job: fmt.Sprint(n + 1), Run: fmt.Sprint("r", n+1), User: who[0], Account: who[1], Findings: []int{0}, GPUHoursLost: float64(int(1) << n)})
	}
	return i
}

func falseAlarm(by string, tenants ...event.Tenant) Mark {
	return Mark{Action: event.ActionFalseAlarm, By: by, For: tenants, Operator: by == "eve"}
}

// counted gives the loss that counts for the operators, vision, speech, cy, and a member of both accounts. A star marks a false alarm.
func counted(i Incident) string {
	var all []string
	for _, v := range []Viewer{{Operator: true}, {Accounts: []string{"vision"}}, {Runs: []string{"r2"}}, {User: "cy"}, {Accounts: []string{"vision", "speech"}}} {
		view, _ := i.For(v)
		all = append(all, fmt.Sprint(view.CountedLoss()))
		if view.FalseAlarm != nil {
			all[len(all)-1] += "*"
		}
	}
	return strings.Join(all, " ")
}

func TestAFalseAlarmDropsOnlyTheShareThatItCountsFor(t *testing.T) {
	for name, c := range map[string]struct {
		mark Mark
		want string
	}{
		"an owner":                   {falseAlarm("ann", vision), "14 0* 2 4 2"},
		"a user with no account":     {falseAlarm("cy", event.Tenant{User: "cy"}), "11 1 2 0* 3"},
		"a member of two accounts":   {falseAlarm("lead", speech, vision), "12 0* 0* 4 0*"},
		"an operator":                {falseAlarm("eve"), "0* 0* 0* 0* 0*"},
		"an earlier release's owner": {falseAlarm("ann"), "14 0* 2 4 2"},
		"an earlier release's link":  {Mark{Action: event.ActionFalseAlarm, By: "bob@example.org (email)", Job: "2"}, "13 1 0* 4 1"},
		"nobody who can be placed":   {falseAlarm("lead"), "15 1 2 4 3"},
	} {
		i := sickPort()
		i.Marks, i.FalseAlarm = []Mark{c.mark}, &c.mark // As an earlier release stored it.
		if got := counted(i); got != c.want {
			t.Errorf("marked by %s: %s, want %s", name, got, c.want)
		}
		if i.UndoFalseAlarm(falseAlarm("eve"), ""); counted(i) != "15 1 2 4 3" {
			t.Errorf("marked by %s and undone: %s", name, counted(i))
		}
	}
}

func TestOnlyAJobsOwnFaultIsItsOwnersToSettle(t *testing.T) {
	for _, blame := range []event.Blame{event.BlameCluster, event.BlameJob} {
		i := sickPort()
		i.Jobs, i.GPUHoursLost, i.Infrastructure, i.Findings[0].Blame = i.Jobs[:1], 1, blame == event.BlameCluster, blame
		i.Findings[0].Job = "1"
		i.AddMark(falseAlarm("lead"))
		if (i.FalseAlarm != nil) == i.Infrastructure || i.CountedLoss() != 0 {
			t.Errorf("blaming the %s, the operators have %+v and a loss of %v", blame, i.FalseAlarm, i.CountedLoss())
		}
	}
}

func TestAUserUndoesOnlyTheirOwnShare(t *testing.T) {
	i, now := sickPort(), time.Now()
	earlier, together, mark := falseAlarm("lead", speech, vision), falseAlarm("lead", speech, vision), falseAlarm("lead", speech, vision)
	earlier.Action, earlier.At, earlier.Note = event.ActionAcknowledge, now.Add(-time.Hour), "looking"
	together.Action, together.At, together.Note, mark.At, mark.Note = event.ActionAcknowledge, now, "planned", now.Add(time.Second), "planned"
	for _, m := range []Mark{earlier, together, mark, falseAlarm("cy", event.Tenant{User: "cy"})} {
		i.AddMark(m)
	}
	i.UndoFalseAlarm(falseAlarm("ann", vision), "")
	view, _ := i.For(Viewer{Accounts: []string{"vision"}})
	if got := counted(i); got != "9 1 0* 0* 1" || len(view.Marks) != 1 || view.Marks[0].Note != "looking" {
		t.Errorf("%s, with vision's marks %+v", got, view.Marks)
	}
	if i.UndoFalseAlarm(falseAlarm("eve"), "lead"); counted(i) != "11 1 2 0* 3" {
		t.Errorf("with one person's undone: %s", counted(i))
	}
}

func TestEveryAcknowledgementShowsToThoseWhoMaySeeIt(t *testing.T) {
	i := sickPort()
	ack := func(by, note string, tenants ...event.Tenant) {
		i.AddMark(Mark{Action: event.ActionAcknowledge, By: by, Note: note, For: tenants, Operator: by == "eve"})
	}
	ack("ann", "first", vision)
	ack("ann", "first", vision)
	ack("ann", "", vision)
	ack("ann", "second", vision)
	ack("lead", "both", speech, vision)
	if len(i.Marks) != 3 || i.Acknowledged != nil {
		t.Errorf("the operators have %+v, of which %+v counts", i.Marks, i.Acknowledged)
	}
	for n := range 500 {
		ack(fmt.Sprint("intern", n%100), fmt.Sprint("flood ", n), speech)
	}
	ack("eve", "swapping the cable")
	ack("al", "third", vision)
	view, _ := i.For(Viewer{User: "ann"})
	line, _ := json.Marshal(view)
	if len(view.Marks) != 5 || strings.Contains(string(line), "speech") || strings.Contains(string(line), "flood") || len(i.Marks) != 5+maxMarksOfTenant {
		t.Errorf("of %d marks, vision sees %s", len(i.Marks), line)
	}
	if want := `"acknowledged":{"action":"acknowledge","by":"ann","at":"0001-01-01T00:00:00Z","note":"first"}`; !strings.Contains(string(line), want) {
		t.Errorf("%s lacks %s", line, want)
	}
}
