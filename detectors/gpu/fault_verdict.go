package gpu

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// verdicts are the recovery actions that the driver asks for.
var verdicts = byCode(
	row(reset, "needs a reset", event.RecoveryReset),
	row(reboot, "needs its node rebooted", event.RecoveryReboot),
	row(resetLater, "needs its peer-to-peer traffic stopped", event.RecoveryDrainP2P),
	row(resetLater, "works at reduced capacity until it is reset", event.RecoveryDrainAndReset),
)

func verdictClass(code int) class {
	if c, known := verdicts[code]; known {
		return c
	}
	return row(resetLater, "needs recovery action "+strconv.Itoa(code))
}

func verdictWords(f *event.Finding) kind.Words {
	return kind.Words{Subject: "GPU " + f.Device, Predicate: verdictClass(int(f.Value)).meaning, Summary: "This is the driver's own verdict on the GPU."}
}

func verdict(code int, quote string) event.Finding {
	f := verdictClass(code).finding(faultVerdict)
	f.Signal, f.Value, f.Quote = event.GPURecoveryAction, float64(code), strings.Clone(quote)
	return f
}

// judgeVerdict reads the driver's verdict from a sample.
func (h *health) judgeVerdict(c *detect.Check) {
	code, stated := c.Event.Values.Get(event.GPURecoveryAction)
	marked, markStated := c.Event.Values.Get(event.GPURequiresReset)
	if marked == 1 && h.MarkedBy != c.Event.Source {
		h.MarkedBy = strings.Clone(c.Event.Source)
	}
	switch open := c.Finding(faultVerdict); {
	case code > 0:
		raise(c, &c.Findings, faultVerdict, verdict(int(code), ""))
	case marked == 1:
		raise(c, &c.Findings, faultVerdict, verdict(event.RecoveryReset, ""))
	case open == nil:
		h.MarkedBy = ""
	// An older driver has no word for "none". It just gives the readings again.
	case stated, h.MarkedBy == c.Event.Source && (markStated || hasReadings(c.Event)):
		if cleared, since := ease(c, faultVerdict); cleared {
			verdictCleared(c, open, since)
		}
	}
}

func hasReadings(e *event.Event) bool {
	return slices.ContainsFunc(e.Values, func(v event.Value) bool {
		return v.Signal == event.GPUTemperature || v.Signal == event.GPUSMClock || v.Signal == event.GPUPower || v.Signal == event.GPUUtilization
	})
}

// ease passes on a sample that shows a fault gone. It reports whether that has ended the finding, and since when it has been gone.
func ease(c *detect.Check, name string) (cleared bool, since stats.Instant) {
	a := c.Alarm(name)
	if a == nil {
		return false, 0
	}
	c.Ease(name, c.AtOnce())
	return a.Finding != nil && !c.IsOpen(name), a.ClearSince
}

// verdictCleared ends the faults for which the driver had asked for a reset or a reboot.
func verdictCleared(c *detect.Check, verdict *event.Finding, since stats.Instant) {
	if code := int(verdict.Value); code == event.RecoveryReset || code == event.RecoveryReboot || code == event.RecoveryDrainAndReset {
		c.Repair(event.Repair{Evidence: event.EvidenceVerdict}, since+1, since)
	}
}

var changedTo = regexp.MustCompile(`\bto 0x([0-9a-fA-F]) \(`)

// readVerdict takes the line of Xid 154, which ends like "changed from 0x0 (None) to 0x1 (GPU Reset Required)".
func readVerdict(c *detect.Check) {
	m := changedTo.FindStringSubmatch(c.Event.Text)
	if m == nil {
		return
	}
	code, _ := strconv.ParseUint(m[1], 16, 8)
	if a := c.Alarm(faultVerdict); code > 0 {
		raiseLogged(c, &c.Findings, faultVerdict, verdict(int(code), c.Event.Text))
	} else if a != nil && c.At >= a.Last {
		c.End(faultVerdict, c.At)
		verdictCleared(c, a.Finding, c.At)
	}
}

func judgePendingRemap(c *detect.Check, v event.Value) {
	if v.Number == 1 {
		f := resetLater.finding(faultPending)
		f.Signal, f.Value = v.Signal, 1
		raise(c, &c.Findings, faultPending, f)
	} else if cleared, since := ease(c, faultPending); cleared {
		c.Repair(event.Repair{Evidence: event.EvidenceReset}, since, since) // Only a reset carries a remap out.
	}
}
