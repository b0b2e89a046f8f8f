package detectors

import (
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// xidClass says what a code means. One without a severity is a side effect of another Xid.
type xidClass struct {
	severity event.Severity
	ownFault bool
	meaning  string
}

func classifyXid(code int) xidClass {
	switch code {
	case 45, 154:
		return xidClass{}
	case 13, 32, 69:
		return xidClass{event.Warning, true, "the application ran a bad instruction"}
	case 31:
		return xidClass{event.Warning, true, "the application used a bad memory address"}
	case 43:
		return xidClass{event.Warning, true, "the application's work was stopped after its own error"}
	case 63:
		return xidClass{event.Warning, false, "a memory row was retired"}
	case 92:
		return xidClass{event.Warning, false, "many corrected memory errors"}
	case 48, 94, 95, 140:
		return xidClass{event.Critical, false, "an uncorrectable memory error"}
	case 64:
		return xidClass{event.Critical, false, "a memory row could not be retired"}
	case 62, 119, 120, 143:
		return xidClass{event.Critical, false, "its firmware has failed"}
	case 109:
		return xidClass{event.Critical, false, "a context switch timed out"}
	case 79:
		return xidClass{event.Critical, false, "it has fallen off the bus"}
	case 74, 144, 145, 146, 147, 148, 149, 150:
		return xidClass{event.Critical, false, "an NVLink error"}
	}
	return xidClass{event.Warning, false, "a driver error"}
}

// xidPrefix starts the name of an Xid's episode.
const xidPrefix = "xid "

// isAlarm reports whether a value tells of something that happened, as a kernel log does.
func isAlarm(v event.Value) bool {
	return v.Signal == event.GPUXid || v.Signal == event.GPUSXid || v.Signal == event.GPUXidRepeats ||
		v.Signal == event.GPUMissing && v.Number == 1
}

// isOneOff reports whether an event holds only alarms. It is then no part of a series, and is never late.
func isOneOff(e *event.Event) bool {
	return len(e.Values) > 0 && !slices.ContainsFunc(e.Values, func(v event.Value) bool { return !isAlarm(v) })
}

// judgeAlarms reports whether the event had any.
func (g *gpu) judgeAlarms(c *check) (found bool) {
	for _, v := range c.event.Values {
		if !isAlarm(v) {
			continue
		}
		found, g.Health.XidArrived = true, instantOf(c.event.Arrived)
		switch {
		case c.settings.GPUFault.Disabled, v.Signal == event.GPUXidRepeats:
		case v.Signal == event.GPUMissing:
			c.judge(event.GPUFault, faultMissing, verdictBad, c.atOnce(), proof{}, func() event.Finding {
				return describeMissing(c, "The driver has lost the GPU.")
			})
		default:
			repeats, _ := c.event.Values.Get(event.GPUXidRepeats)
			raiseXid(c, v.Signal, int(v.Number), max(int64(repeats), 1))
		}
	}
	return found
}

// judgeXidGauge takes an exporter's last code, which sticks: only a change is news.
func (g *gpu) judgeXidGauge(c *check, code float64) {
	last := &g.Health.LastXid
	before := *last
	last.read(event.GPULastXid, code, c.reading())
	changed := before.Known && before.Feed == c.feed && before.Total != code
	// An exporter may leave the series out until the first Xid.
	appeared := !before.Known && g.Device.Feeds[c.feed].Before != 0
	if code > 0 && (changed || appeared) && !c.isOpen(event.GPUFault, xidPrefix+strconv.Itoa(int(code))) {
		raiseXid(c, event.GPUXid, int(code), 1)
	}
}

func raiseXid(c *check, signal event.Signal, code int, occurrences int64) {
	class, label, variant := classifyXid(code), "Xid", strconv.Itoa(code)
	if signal == event.GPUSXid {
		class, label, variant = xidClass{event.Critical, false, "an NVSwitch error"}, "SXid", "sxid_"+variant
	}
	if class.severity == "" || slices.Contains(c.settings.GPUFault.IgnoreXids, code) {
		return
	}
	var opened bool
	p := c.judge(event.GPUFault, xidPrefix+variant, verdictBad, c.atOnce(), proof{}, func() event.Finding {
		opened = true
		f := event.Finding{
			Severity: class.severity, Variant: variant, OwnFault: class.ownFault, Count: occurrences,
			Signal: signal, Value: float64(code), Quote: strings.Clone(c.event.Text),
			Headline: fmt.Sprintf("%s reported %s %d: %s", c.subject("GPU"), label, code, class.meaning),
			Summary:  fmt.Sprintf("The driver logged %s %d.", label, code),
		}
		if signal == event.GPUSXid {
			f.Headline = fmt.Sprintf("%s reported SXid %d", c.subject("NVSwitch"), code)
		}
		if strings.Contains(strings.ReplaceAll(strings.ToLower(f.Quote), "-", ""), "nonfatal") {
			f.Severity = event.Info
		}
		return f
	})
	if p == nil {
		return
	}
	p.Clear, p.ClearSince = 0, p.Last
	if opened {
		return
	}
	f := p.Finding
	before := f.Count
	f.Count += occurrences
	if c.now != 0 && c.now < p.Onset {
		p.Onset, f.Onset = c.now, c.now.time()
	}
	// Reporting each time that the count doubles keeps a storm to a few dozen reports.
	if bits.Len64(uint64(f.Count)) > bits.Len64(uint64(before)) {
		summariseStorm(p)
		c.report(*f)
	}
}

func summariseStorm(p *episode) {
	if f := p.Finding; f.Count > 1 {
		f.Summary = fmt.Sprintf("The driver logged it %d times in %s.", f.Count, spoken(p.Last.since(p.Onset).Seconds()))
	}
}

// easeXids ends the Xids that the GPU has outlived by two watched minutes.
func (g *gpu) easeXids(c *check) {
	f := &g.Device.Feeds[c.feed]
	g.closeXids(c, func(p *episode) bool {
		if elapsed := c.now.since(max(f.Before, p.ClearSince)); elapsed > 0 && c.now.since(f.Before) <= c.gap {
			p.Clear += elapsed
			p.ClearSince = c.now
		}
		return p.Clear >= clearToClose
	})
}

// expireXids ends the Xids of a device that is known only from the kernel log, and so can never be seen well again.
func (g *gpu) expireXids(c *check, tick event.Tick) {
	if len(g.Device.Feeds) > 0 {
		return
	}
	g.closeXids(c, func(p *episode) bool {
		quiet := instantOf(tick.Now).since(g.Health.XidArrived)
		return quiet >= 24*time.Hour || quiet >= clearToClose && p.Finding.Severity != event.Critical
	})
}

// closeXids ends each finding that is over at the time of its last occurrence.
func (g *gpu) closeXids(c *check, over func(*episode) bool) {
	for i := range g.Device.Faults {
		if f := &g.Device.Faults[i]; strings.HasPrefix(f.Name, xidPrefix) && over(&f.Episode) {
			summariseStorm(&f.Episode)
			f.Episode.close(f.Episode.Last, c.report)
		}
	}
	g.Device.Faults.sweep()
}
