package message

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// maxMarks is how many marks of one action a message shows.
const maxMarks = 3

// MarkedBy names those who made a view's marks of one action, such as "ann and bob". Where the marks do not
// count for the whole view it adds whom they count for: "ann (for vision only)". It is empty if there are none.
func MarkedBy(view *incident.Incident, action event.Action) string {
	marks, counting := marksOf(view, action)
	return authors(marks) + words.If(len(marks) > 0 && !counting, " (for %s only)", tenants(marks...))
}

// MarkedFor says whom one of a view's marks counts for. It is empty where the viewer needs no telling.
func MarkedFor(view *incident.Incident, m incident.Mark) string {
	if _, counting := marksOf(view, m.Action); m.Operator || counting && len(view.Tenants()) <= 1 {
		return ""
	}
	return tenants(m)
}

// marksOf returns a view's marks of one action, and whether they count for all of it.
func marksOf(view *incident.Incident, action event.Action) (marks []incident.Mark, counting bool) {
	first := view.Acknowledged
	if action == event.ActionFalseAlarm {
		first = view.FalseAlarm
	}
	// A view that an earlier release made has only the mark that counts.
	if marks = view.MarksOf(action); len(marks) == 0 && first != nil {
		marks = append(marks, *first)
	}
	return marks, first != nil
}

func authors(marks []incident.Mark) string {
	var names []string
	for _, m := range marks {
		names = append(names, line(cmp.Or(m.By, "somebody"), maxName))
	}
	return listed(distinct(names), maxMarks)
}

func tenants(marks ...incident.Mark) string {
	var names []string
	for _, m := range marks {
		for _, tenant := range m.For {
			names = append(names, line(tenant.String(), maxName))
		}
	}
	return cmp.Or(listed(distinct(names), maxMarks), "their own jobs")
}

// marks words the latest marks of one action.
func (w wording) marks(action event.Action) (texts []string) {
	marks, _ := marksOf(w.Incident, action)
	for _, m := range slices.Backward(marks) {
		if len(texts) == maxMarks {
			return append(texts, "and earlier, as the incident's page shows")
		}
		whom := MarkedFor(w.Incident, m)
		texts = append(texts, fmt.Sprintf("by %s%s at %s%s", cmp.Or(m.By, "somebody"), words.If(whom != "", " for %s", whom), w.clock.at(m.At), words.If(m.Note != "", ": %s", m.Note)))
	}
	return texts
}

// unattended says why a reminder or an escalation is sent, given who has acknowledged the incident all the same.
func (w wording) unattended(ifNobodyHas, ifSomebodyHas string) string {
	marks, _ := marksOf(w.Incident, event.ActionAcknowledge)
	switch {
	case len(marks) == 0:
		return ifNobodyHas
	case w.delivery.Viewer.Operator:
		return fmt.Sprintf(ifSomebodyHas, "by "+authors(marks)+", but by no operator")
	}
	return fmt.Sprintf(ifSomebodyHas, "by "+MarkedBy(w.Incident, event.ActionAcknowledge))
}
