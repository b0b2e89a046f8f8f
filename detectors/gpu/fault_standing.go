package gpu

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

func (a action) finding(variant string) event.Finding {
	return event.Finding{Variant: variant, Severity: a.severity, OwnFault: a.ownFault, Needs: a.needs}
}

// raise opens a finding at once, or makes the open one graver. It returns nil if the device has too many.
func raise(c *detect.Check, on *detect.Findings, name string, f event.Finding) *detect.Alarm {
	old := on.Finding(name)
	a := on.Judge(name, detect.Bad, c.AtOnce(), detect.Proof{}, func() event.Finding { return f })
	if old != nil && cmp.Or(f.Severity.Level()-old.Severity.Level(), f.Needs.Level()-old.Needs.Level()) > 0 {
		f.Count = old.Count
		on.Change(name, f)
	}
	return a
}

// sameCard joins a card's faults for as long as one of them lasts, with the errors that the driver logs meanwhile.
func sameCard(f *event.Finding, _ []*jobs.Run) []string {
	if f.OwnFault || f.Needs == "" && !isXid(f) {
		return nil
	}
	return []string{f.Node + " " + card(f.Device)}
}

// isBroken reports whether the GPU has a fault open that would make a sound program fail.
func isBroken(c *detect.Check) bool {
	return slices.ContainsFunc(c.Names(), func(name string) bool {
		f := c.Finding(name)
		return f != nil && (f.Severity == event.Critical || f.Severity == event.Warning && isXid(f) && f.Needs == "" && !f.OwnFault && !f.Facts.Is(factFollows))
	})
}

// noteReset ends the faults that a reset mends, when a counter that only a reset lowers has fallen since a time.
// An error that was logged well after that time may have come after the reset, so it stays.
func noteReset(c *detect.Check, counted stats.Instant) {
	if counted != 0 {
		c.Repair(event.Repair{Evidence: event.EvidenceReset}, counted.Add(min(c.Gap, c.At.Since(counted)/2))+1, c.At)
	}
}

// noteReturn ends Xid 79 when a GPU that was gone reports again. Samples that never paused prove nothing: an exporter repeats old ones.
func noteReturn(c *detect.Check) {
	name := strconv.Itoa(xidOffTheBus)
	if a := c.Alarm(name); a != nil && c.At > a.Last && c.IsOpen(faultMissing) && c.At.Since(c.Device.Feeds[c.Feed].Before) > c.Gap {
		c.End(name, c.At)
		c.Repair(event.Repair{Evidence: event.EvidenceReset}, c.At, c.At)
	}
}

// A starting agent reads what the kernel has logged since boot, and a GPU may have been reset since without a line there.
// Such a fault is therefore only on record until the GPU has had time to show that it works.
const (
	// factHeld is the severity that the finding will have.
	factHeld = "held"
	heldFor  = time.Minute
	// logDrift is how far the time of an old line may be from the one that it had when it was new.
	logDrift = 10 * time.Minute
)

// raiseLogged is raise for a line of the kernel's log. It returns nil for a line that is no news.
func raiseLogged(c *detect.Check, on *detect.Findings, name string, f event.Finding) *detect.Alarm {
	if _, earlier := c.Event.Values.Get(event.GPUXidEarlier); earlier {
		open := on.Finding(name)
		if f.Needs == "" || c.At <= max(c.Repaired().Add(logDrift), c.OnNode().Repaired()) {
			return nil
		}
		if open != nil && open.Facts.Text(factHeld) != "" && f.Severity == event.Critical {
			f.Severity, f.Facts = event.Info, event.Facts{factHeld: f.Severity}
			on.Change(name, f)
		}
		if open != nil {
			return nil
		}
		f.Severity, f.Facts = event.Info, event.Facts{factHeld: f.Severity}
	} else if f.Needs != "" && c.At != 0 && c.At <= c.Repaired() {
		return nil
	}
	return raise(c, on, name, f)
}

// dropHeld ends the held findings of a GPU whose sample shows that it is well.
func dropHeld(c *detect.Check) {
	code, stated := c.Event.Values.Get(event.GPURecoveryAction)
	// A GPU that hangs may read as fully used, but it moves no memory.
	traffic, _ := c.Event.Values.Get(event.GPUMemoryBandwidth)
	for _, name := range c.Names() {
		a := c.Alarm(name)
		if a.Finding == nil || a.Finding.Facts.Text(factHeld) == "" {
			continue
		}
		if stated && code == event.RecoveryNone || traffic > 0 || name == strconv.Itoa(xidOffTheBus) && hasReadings(c.Event) {
			c.End(name, a.Last)
		}
	}
}

// releaseHeld gives the held findings their severity.
func releaseHeld(c *detect.Check) {
	for _, name := range c.Names() {
		if open := c.Finding(name); open != nil && open.Facts.Text(factHeld) != "" {
			f := *open
			f.Severity, f.Facts = event.Severity(f.Facts.Text(factHeld)), nil
			c.Change(name, f)
		}
	}
}
