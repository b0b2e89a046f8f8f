package message

import (
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

const maxActions = 3

// actions says what was done, or why not. What failed comes first, and then the drains.
func (w wording) actions() string {
	rank := func(a event.ActRecord) int {
		return slices.Index([]bool{a.Status == event.ActFailed, a.Act == event.ActDrain && w.delivery.Viewer.Operator, a.Act != event.ActDrain, true}, true)
	}
	acts := slices.Clone(w.Actions)
	slices.SortStableFunc(acts, func(a, b event.ActRecord) int { return rank(a) - rank(b) })
	var sentences []string
	for _, a := range acts[:min(len(acts), maxActions)] {
		sentences = append(sentences, line(a.String(), 2*maxFact))
	}
	rest := len(acts) - len(sentences)
	return words.Sentences(strings.Join(distinct(sentences), " "), words.If(rest > 0, "The incident lists %s.", words.Count(rest, "more action")))
}

// endedBy is the act by which jobwatch ended the jobs, unless the incident has another ending or goes on for the operators.
func (w wording) endedBy() event.Act {
	if w.resolved() && w.Outcome != incident.OutcomeJobEnded {
		return ""
	}
	return w.EndedBy()
}

// deed is what a subject line says of the acts that its reader follows.
func (w wording) deed() string { return w.Deed(w.delivery.Viewer.Operator && w.Infrastructure) }
