package message

import (
	"regexp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

var (
	drains  = regexp.MustCompile(`(?i)\bdrain\b`)
	theNode = regexp.MustCompile(`\bthe node\b`)
	// drainFirst is a step's opening clause, as in "Drain n01, and reseat the cable."
	drainFirst = regexp.MustCompile(`^Drain (the node|[^\s,]+), (and )?`)
)

// LessDrain is a step for a node that is drained already.
func LessDrain(step string) string {
	if clause := drainFirst.FindString(step); clause != "" {
		return words.Capital(step[len(clause):])
	}
	return step
}

// namingNodes makes a step that says to drain a node, from any site's runbook, say which.
func (w wording) namingNodes(step string) string {
	if !drains.MatchString(step) {
		return step
	}
	nodes := w.Nodes()
	if len(nodes) == 0 && len(w.Jobs) > 0 {
		nodes = w.Jobs[0].Nodes
	}
	names := line(listedOf(nodes, len(nodes)+w.MoreNodes, 8), maxTitle)
	switch at := theNode.FindStringIndex(step); {
	case len(nodes) == 0:
		return "The node is not known here, so first ask the scheduler where the job ran. " + step
	case len(nodes) == 1 && drainFirst.MatchString(step) && slices.ContainsFunc(w.Actions, func(a event.ActRecord) bool {
		return a.Act == event.ActDrain && a.Status == event.ActDone
	}):
		return LessDrain(step)
	case len(nodes) == 1 && at != nil:
		return step[:at[0]] + names + step[at[1]:]
	case len(nodes) > 1 && w.cause.Job != "":
		return words.Sentences("First find which of the job's nodes it is: "+strings.Replace(names, " and ", " or ", 1)+".", step)
	case len(nodes) > 1:
		return step + " The nodes are " + names + "."
	}
	return step + " The node is " + names + "."
}
