package engine

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestAnOperatorsFalseAlarmIsNotHeldAgainstItsDevice(t *testing.T) {
	marked := event.Command{Action: event.ActionFalseAlarm, By: "eve", Operator: true}
	undone := event.Command{Action: event.ActionUndoFalseAlarm, By: "eve", Operator: true}
	owners := event.Command{Action: event.ActionFalseAlarm, By: "ann", For: []event.Tenant{{Account: "vision"}}}
	for name, c := range map[string]struct {
		marks []event.Command
		want  int
	}{
		"no mark":       {nil, 1},
		"an operator's": {[]event.Command{marked}, 0},
		"undone":        {[]event.Command{marked, undone}, 1},
		"an owner's":    {[]event.Command{owners}, 1},
	} {
		// The first incident is still held after a minute, and retired after two hours.
		for _, again := range []int{60, 7200} {
			s := newSite(siteSettings()).play(0, 20, xid(1, "n01", 79))
			open := func() incident.Incident {
				for _, i := range s.incidents {
					if i.State == incident.StateOpen {
						return i
					}
				}
				t.Fatalf("%s: no incident is open", name)
				return incident.Incident{}
			}
			first, actors := open().ID, []actor{repaired(30), xid(again, "n01", 79)}
			for n, mark := range c.marks {
				mark.Incident = first
				actors = append(actors, command(20+n, "", mark))
			}
			s.play(20, 40, actors...)
			s.Engine = restart(t, s.Engine, siteSettings())
			s.play(40, again+20, actors...)
			if second := open(); second.ID == first || second.Repeats != c.want {
				t.Errorf("%s, after %d s: incident %s follows %s with %d repeats, want %d", name, again, second.ID, first, second.Repeats, c.want)
			}
		}
	}
}
