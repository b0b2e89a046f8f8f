package gpu

import (
	"regexp"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// action is what an error calls for. It decides the finding's severity, its blame and whether it stands,
// and the last two choose the runbook's next step. The zero action raises nothing.
type action struct {
	severity event.Severity
	ownFault bool
	needs    event.Remedy
}

var (
	ignore     = action{}
	record     = action{severity: event.Info}
	fixProgram = action{severity: event.Warning, ownFault: true}
	// restartJob is for an error that ends the work on the GPU, and leaves the GPU usable.
	restartJob = action{severity: event.Warning}
	resetLater = action{severity: event.Warning, needs: event.NeedsReset}
	reset      = action{severity: event.Critical, needs: event.NeedsReset}
	reboot     = action{severity: event.Critical, needs: event.NeedsReboot}
	repair     = action{severity: event.Critical, needs: event.NeedsRepair}
)

// class is one row of a table of codes.
type class struct {
	action
	meaning string
	codes   []int
}

func row(a action, meaning string, codes ...int) class { return class{a, meaning, codes} }

func byCode(rows ...class) map[int]class {
	table := map[int]class{}
	for _, r := range rows {
		for _, code := range r.codes {
			table[code] = r
		}
	}
	return table
}

const (
	xidOffTheBus = 79
	xidVerdict   = 154
)

// xids has the immediate action that NVIDIA's Xid catalog gives each code in use.
var xids = byCode(
	// These follow another Xid or an ordinary abort, or are test messages. Xid 154 is read as the driver's verdict.
	row(ignore, "", 45, 106, 107, xidVerdict, 162, 171, 172),

	row(record, "a firmware error that needs no action", 37, 38),
	row(record, "an engine error that needs no action", 44, 66, 67, 141, 152, 153),
	row(record, "a memory row or channel was marked for replacement", 63, 160),
	row(record, "a faulty unit could not be taken out of use", 157, 161),
	row(record, "many corrected memory errors", 92),
	row(record, "its InfoROM is being written too often", 93),
	row(record, "a corrected error on its link to the CPU", 121),
	row(record, "an access over NVLink was refused", 137),
	row(record, "its power smoothing is off or wearing out", 163, 164, 165),

	row(fixProgram, "the application ran a bad instruction", 13, 69),
	row(fixProgram, "the application sent it bad commands", 11, 25, 32, 80),
	row(fixProgram, "the application used a bad memory address", 31),
	// The catalog asks nothing of the operators for 43, but it tells a job's owner why the job died.
	row(fixProgram, "the application's work was stopped after its own error", 43),

	row(restartJob, "it stopped processing", 8),
	row(restartJob, "a memory error that harmed only one application", 94),
	row(restartJob, "a copy engine's error", 39, 40, 41, 70, 71, 72, 75, 76, 77, 85, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135),
	row(restartJob, "a video or image engine's error", 60, 68, 82, 83, 84, 86, 88, 89, 96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 139, 142),
	row(restartJob, "a virtual GPU could not start", 78),

	row(reset, "it stopped responding", 46, 158),
	row(reset, "an uncorrectable memory error", 48, 95, 140),
	row(reset, "a memory row could not be retired", 64),
	row(reset, "its firmware has failed", 62, 119, 120, 143),
	row(reset, "a context switch timed out", 109),
	row(reset, "a security fault", 110),
	row(reset, "an NVLink error", 74, 136, 144, 145, 146, 147, 148, 149, 150, 155),
	row(reset, "a faulty unit is to be taken out of use", 156),

	row(reboot, "it has fallen off the bus", xidOffTheBus),
	row(reboot, "its encryption keys could not be changed", 151),
	row(repair, "its power cable is not connected", 54),
)

// hasSeverityWord reports whether each line of a code says if it is fatal, as those of NVLink 5 do.
func hasSeverityWord(code int) bool { return code >= 144 && code <= 150 }

// sxids has the NVSwitch codes that are never fatal, by the Fabric Manager guide and the driver's source.
var sxids = byCode(
	row(ignore, "", 10005),
	row(restartJob, "it is slowed by heat", 10004),
	row(record, "a corrected error", 11012, 11021, 11022, 11023, 12021, 12023, 15008, 15011, 19049, 19055, 19057, 19059, 19062, 19065, 19068, 19071,
		20001, 20009, 24001, 24002, 24003),
	row(record, "an error that is not fatal", 10001, 10002, 11004, 12028, 19084, 20012, 22013),
)

var (
	harmlessLine = regexp.MustCompile(`(?i)\bnon-?fatal\b|, (?:Correctable,|Severity 0\b)`)
	fatalLine    = regexp.MustCompile(`\bFatal\b|, Severity 1\b`)
	// pendingLine is a row remap's or, on older cards, a page retirement's. A reset carries out either.
	pendingLine = regexp.MustCompile(`(?i)\b(?:reset gpu|reboot) to activate\b`)
)

// classify says what an Xid or SXid means. What its line says of its severity overrules the table.
func classify(signal event.Signal, code int, line string) class {
	c, listed := xids[code]
	if signal == event.GPUSXid {
		c, listed = sxids[code]
	}
	switch {
	case listed && c.action == ignore:
	case c.action == record && pendingLine.MatchString(line):
		c = row(resetLater, "it needs a reset to take bad memory out of use")
	case harmlessLine.MatchString(line):
		c.action = record
	case signal != event.GPUSXid && !listed:
		c = row(restartJob, "a driver error")
	case signal != event.GPUSXid:
	case fatalLine.MatchString(line):
		c = row(reboot, "a fatal error")
	case !listed && strings.Contains(line, ", Data {"):
		c.action = record // The registers that go with the line before.
	case !listed:
		c.action = reboot
	}
	return c
}
