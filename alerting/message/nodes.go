package message

import (
	"regexp"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

var (
	drains  = regexp.MustCompile(`(?i)\bdrain\b`)
	theNode = regexp.MustCompile(`\bthe node\b`)
)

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
	case len(nodes) == 1 && at != nil:
		return step[:at[0]] + names + step[at[1]:]
	case len(nodes) > 1 && w.cause.Job != "":
		return words.Sentences("First find which of the job's nodes it is: "+strings.Replace(names, " and ", " or ", 1)+".", step)
	case len(nodes) > 1:
		return step + " The nodes are " + names + "."
	}
	return step + " The node is " + names + "."
}
