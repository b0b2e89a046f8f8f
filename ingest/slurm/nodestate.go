package slurm

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// condition is what Slurm's base state and flags say of a node, as bits.
type condition uint16

const (
	isKnown condition = 1 << iota
	isDown
	isDrained
	inMaintenance
	isRebooting
	isOff
	isBooting
	isUnreachable
)

// conditions has the words of JSON, of scontrol and of sinfo's long and short forms, and the marks that sinfo and older releases put after them.
var conditions = func() map[string]condition {
	byWord := map[string]condition{}
	for c, all := range map[condition]string{
		0: "IDLE ALLOCATED ALLOC MIXED MIX COMPLETING COMP RESERVED RESV PLANNED PLND BLOCKED BLOCK PERFCTRS NPC REBOOT_REQUESTED POWER_DOWN",

		isDown:        "DOWN",
		isDrained:     "DRAIN DRAINED DRAINING DRNG FAIL FAILING FAILG INVALID INVALID_REG INVAL ERROR ERR",
		inMaintenance: "MAINTENANCE MAINT $",
		isRebooting:   "REBOOT_ISSUED ^",
		isOff:         "POWERED_DOWN POWERING_DOWN POWER POW_DN FUTURE FUTR ~ %",
		isBooting:     "POWERING_UP POW_UP #",
		isUnreachable: "NOT_RESPONDING NO_RESPOND UNKNOWN UNK *",
	} {
		for word := range strings.FieldsSeq(all) {
			byWord[word] = c | isKnown
		}
	}
	byWord["REBOOT"], byWord["BOOT"] = isKnown, isKnown
	return byWord
}()

var (
	stateWord = regexp.MustCompile(`[A-Z_]+|[*~#%$^]`)
	// ownReason is one that the controller gives. It signs those with its user's name, which may be root.
	ownReason = regexp.MustCompile(`(?i)^(not responding|node (unexpectedly|silently)|ResumeTimeout|(prolog|epilog) (error|not responding)|kill task failed|low [a-z*]+|gres/|batch job complete failure|duplicate jobid|SlurmdSpoolDir)|reboot timed out`)
)

// withState completes a node from a state such as IDLE+DRAIN, down* or "mixed NOT_RESPONDING". A flag that is not known is passed over.
func withState(node scheduler.Node, state string) scheduler.Node {
	var c condition
	for _, word := range stateWord.FindAllString(strings.ToUpper(state), -1) {
		c |= conditions[word]
	}
	if c == 0 {
		node.Err = fmt.Errorf("%.40q is not one of Slurm's states", state)
	}
	if node.Reason == "none" || node.Reason == "(null)" {
		node.Reason = ""
	}
	if node.Reason == "" || ownReason.MatchString(node.Reason) {
		node.By = ""
	}
	planned := ""
	switch failed := c&(isDown|isDrained) != 0; {
	case c&isRebooting != 0, c&isDown != 0 && strings.HasSuffix(node.Reason, "reboot issued"):
		planned = "Rebooting"
	case c&isOff != 0:
		// One that is also down or drained will not be started again until somebody sees to it.
		planned, node.Off = "Powered down", !failed
	case c&isDown != 0:
		node.State = event.NodeDown
	case c&isDrained != 0:
		node.State = event.NodeDrained
	case c&isBooting != 0:
		planned, node.Off = "Powering up", true
	case c&inMaintenance != 0:
		planned = "In a maintenance reservation"
	default:
		node.State = event.NodeUp
	}
	if planned != "" {
		node.State, node.Reason = event.NodeMaintenance, cmp.Or(node.Reason, planned)
	}
	node.Unresponsive = c&isUnreachable != 0 && planned == ""
	return node
}
