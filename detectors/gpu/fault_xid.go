package gpu

import (
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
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

func xidWords(f *event.Finding) kind.Words {
	code, label := int(f.Value), "Xid"
	w := kind.Words{Subject: "GPU " + f.Device, Predicate: fmt.Sprintf("reported Xid %d: %s", code, classifyXid(code).meaning)}
	if f.Signal == event.GPUSXid {
		w.Subject, w.Predicate, label = "NVSwitch "+f.Device, fmt.Sprintf("reported SXid %d", code), "SXid"
	}
	w.Summary = fmt.Sprintf("The driver logged %s %d.", label, code)
	if span := f.Seen.Sub(f.Onset); f.Count > 1 {
		w.Summary = fmt.Sprintf("The driver logged it %d times%s.", f.Count, words.If(span > 0, " in %s", words.Duration(span)))
	}
	return w
}

// xidPrefix starts the name of an Xid's alarm.
const xidPrefix = "xid "

func (h *health) Notice(c *detect.Check) {
	h.XidArrived = stats.InstantOf(c.Event.Arrived)
	for _, v := range c.Event.Values {
		switch {
		case !detect.IsNotice(v), v.Signal == event.GPUXidRepeats:
		case v.Signal == event.GPUMissing:
			c.Judge(faultMissing, detect.Bad, c.AtOnce(), detect.Proof{}, func() event.Finding { return missing(0) })
		default:
			repeats, _ := c.Event.Values.Get(event.GPUXidRepeats)
			h.raiseXid(c, v.Signal, int(v.Number), max(int64(repeats), 1))
		}
	}
}

// judgeXidGauge takes an exporter's gauge of the last Xid. That keeps its value, so only a change is a new error.
func (h *health) judgeXidGauge(c *detect.Check, code float64) {
	before := h.LastXid
	h.LastXid.Read(event.GPULastXid, code, c.Reading())
	changed := before.Known && before.Feed == c.Feed && before.Total != code
	// An exporter may leave the series out until the first Xid.
	appeared := !before.Known && c.Device.Feeds[c.Feed].Before != 0
	if code > 0 && (changed || appeared) && !c.IsOpen(xidPrefix+strconv.Itoa(int(code))) {
		h.raiseXid(c, event.GPUXid, int(code), 1)
	}
}

func (h *health) raiseXid(c *detect.Check, signal event.Signal, code int, occurrences int64) {
	class, variant := classifyXid(code), strconv.Itoa(code)
	if signal == event.GPUSXid {
		class, variant = xidClass{severity: event.Critical}, "sxid_"+variant
	}
	if class.severity == "" || slices.Contains(h.settings.IgnoreXids, code) {
		return
	}
	name := xidPrefix + variant
	repeated := c.IsOpen(name)
	a := c.Judge(name, detect.Bad, c.AtOnce(), detect.Proof{}, func() event.Finding {
		f := event.Finding{
			Severity: class.severity, Variant: variant, OwnFault: class.ownFault, Count: occurrences,
			Signal: signal, Value: float64(code), Quote: strings.Clone(c.Event.Text),
		}
		if strings.Contains(strings.ReplaceAll(strings.ToLower(f.Quote), "-", ""), "nonfatal") {
			f.Severity = event.Info
		}
		return f
	})
	if a == nil {
		return
	}
	a.Clear, a.ClearSince = 0, a.Last
	if !repeated {
		return
	}
	if c.At != 0 && c.At < a.Onset {
		a.Onset, a.Finding.Onset = c.At, c.At.Time()
	}
	more := *a.Finding
	more.Count += occurrences
	// Reporting each time that the count doubles keeps a storm to a few dozen reports.
	if bits.Len64(uint64(more.Count)) > bits.Len64(uint64(a.Finding.Count)) {
		c.Change(name, more)
	}
	a.Finding.Count = more.Count
}

// easeXids ends an Xid's finding once the GPU has sent samples for two minutes without that Xid.
func easeXids(c *detect.Check) {
	if len(c.Device.Alarms) == 0 {
		return
	}
	previous := c.Device.Feeds[c.Feed].Before
	endXids(c, func(a *detect.Alarm) bool {
		if elapsed := c.At.Since(max(previous, a.ClearSince)); elapsed > 0 && c.At.Since(previous) <= c.Gap {
			a.Clear, a.ClearSince = a.Clear+elapsed, c.At
		}
		return a.Clear >= detect.ClearToEnd
	})
}

// Tick ends the Xids of a device that is known only from the kernel log, and so can never be seen well again.
func (h *health) Tick(c *detect.Check) {
	quiet := c.Now.Since(h.XidArrived)
	endXids(c, func(a *detect.Alarm) bool {
		return len(c.Device.Feeds) == 0 && (quiet >= 24*time.Hour || quiet >= detect.ClearToEnd && a.Finding.Severity != event.Critical)
	})
}

// endXids ends each finding that is over at the time of its last occurrence.
func endXids(c *detect.Check, over func(*detect.Alarm) bool) {
	for _, name := range c.Names() {
		if a := c.Alarm(name); strings.HasPrefix(name, xidPrefix) && over(a) {
			c.End(name, a.Last)
		}
	}
}
