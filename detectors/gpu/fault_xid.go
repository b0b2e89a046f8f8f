package gpu

import (
	"fmt"
	"math/bits"
	"regexp"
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

// factFollows marks an Xid that is usually the application's, on a GPU that was already broken.
const factFollows = "follows"

func isXid(f *event.Finding) bool { return f.Signal == event.GPUXid || f.Signal == event.GPUSXid }

func xidWords(f *event.Finding) kind.Words {
	code, device, label := int(f.Value), "GPU ", "Xid"
	if f.Signal == event.GPUSXid {
		device, label = "NVSwitch ", "SXid"
	}
	meaning := classify(f.Signal, code, f.Quote).meaning
	if f.Facts.Is(factFollows) {
		meaning = "probably an effect of its other fault"
	}
	w := kind.Words{
		Subject: device + f.Device, Predicate: fmt.Sprintf("reported %s %d", label, code) + words.If(meaning != "", ": %s", meaning),
		Summary: fmt.Sprintf("The driver logged %s %d.", label, code),
	}
	if span := f.Seen.Sub(f.Onset); f.Count > 1 {
		w.Summary = fmt.Sprintf("The driver logged it %d times%s.", f.Count, words.If(span > 0, " in %s", words.Duration(span)))
	}
	return w
}

func (h *health) Notice(c *detect.Check) {
	h.XidArrived = stats.InstantOf(c.Event.Arrived)
	for _, v := range c.Event.Values {
		switch code := int(v.Number); {
		case v.Signal == event.GPUMissing && v.Number == 1:
			c.Judge(faultMissing, detect.Bad, c.AtOnce(), detect.Proof{}, func() event.Finding { return missing(c.Device, 0) })
		case v.Signal == event.GPUDriverLoaded:
			c.Repair(event.Repair{Evidence: event.EvidenceReset}, c.At+1, c.At)
		case v.Signal == event.GPUXid && code == xidVerdict && !slices.Contains(h.settings.IgnoreXids, code):
			readVerdict(c)
		case v.Signal == event.GPUXid, v.Signal == event.GPUSXid:
			repeats, _ := c.Event.Values.Get(event.GPUXidRepeats)
			h.raiseXid(c, v.Signal, code, classify(v.Signal, code, c.Event.Text).action, max(int64(repeats), 1))
		}
	}
}

// judgeXidGauge takes an exporter's gauge of the last Xid. That keeps its value, so only a change is a new error.
func (h *health) judgeXidGauge(c *detect.Check, value float64) {
	before := h.LastXid
	h.LastXid.Read(event.GPULastXid, value, c.Reading())
	changed := before.Known && before.Feed == c.Feed && before.Total != value
	// An exporter may leave the series out until the first Xid.
	appeared := !before.Known && c.Device.Feeds[c.Feed].Before != 0
	code := int(value)
	if code == 0 || !changed && !appeared || c.IsOpen(strconv.Itoa(code)) {
		return
	}
	todo := classify(event.GPUXid, code, "").action
	if hasSeverityWord(code) {
		todo = restartJob // The gauge does not say whether it was fatal, and most are not.
	}
	h.raiseXid(c, event.GPUXid, code, todo, 1)
}

// sxidDetail matches the lines with which the driver follows an SXid. They are no repeats of it.
var sxidDetail = regexp.MustCompile(`SXid .*\d, (Severity \d|Data \{)`)

var migInstance = regexp.MustCompile(`Xid \([^) ]* GPU-I:0*(\d{1,3})\b`)

func (h *health) raiseXid(c *detect.Check, signal event.Signal, code int, todo action, occurrences int64) {
	if todo == ignore || slices.Contains(h.settings.IgnoreXids, code) {
		return
	}
	f := todo.finding(words.If(signal == event.GPUSXid, "sxid_") + strconv.Itoa(code))
	f.Count, f.Signal, f.Value, f.Quote = occurrences, signal, float64(code), strings.Clone(c.Event.Text)
	if f.OwnFault && isBroken(c) {
		f.OwnFault, f.Facts = false, event.Facts{factFollows: true}
	}
	on, name := &c.Findings, f.Variant
	// A reset takes the whole card. Any lesser error that names a MIG instance harms that one alone.
	if m := migInstance.FindStringSubmatch(f.Quote); m != nil && f.Needs == "" {
		on = c.OnSlice(m[1])
		detect.StateOf[health](&on.Device.Subject).XidArrived = h.XidArrived
	}
	if old := "xid " + name; on.IsOpen(old) {
		name = old // This is its name in a snapshot of the first release.
	}
	repeated := on.IsOpen(name)
	a := raiseLogged(c, on, name, f)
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
	if sxidDetail.MatchString(f.Quote) {
		return
	}
	more := *a.Finding
	more.Count += occurrences
	// Reporting each time that the count doubles keeps a storm to a few dozen reports.
	if bits.Len64(uint64(more.Count)) > bits.Len64(uint64(a.Finding.Count)) {
		on.Change(name, more)
	}
	a.Finding.Count = more.Count
}

// easeXids ends the finding of an Xid that does not stand, once the GPU has sent samples for two minutes without it.
func easeXids(c *detect.Check) {
	previous := c.Device.Feeds[c.Feed].Before
	endXids(c, func(a *detect.Alarm) bool {
		if elapsed := c.At.Since(max(previous, a.ClearSince)); elapsed > 0 && c.At.Since(previous) <= c.Gap {
			a.Clear, a.ClearSince = a.Clear+elapsed, c.At
		}
		return a.Clear >= detect.ClearToEnd
	})
}

// Tick ends such Xids on a device that is known only from the kernel log, and so can never be seen well again.
func (h *health) Tick(c *detect.Check) {
	quiet := c.Now.Since(h.XidArrived)
	if quiet >= heldFor {
		releaseHeld(c)
	}
	endXids(c, func(a *detect.Alarm) bool {
		return len(c.Device.Feeds) == 0 && (quiet >= 24*time.Hour || quiet >= detect.ClearToEnd && a.Finding.Severity != event.Critical)
	})
}

// endXids ends each finding that is over at the time of its last occurrence.
func endXids(c *detect.Check, over func(*detect.Alarm) bool) {
	for _, name := range c.Names() {
		if a := c.Alarm(name); a.Finding != nil && isXid(a.Finding) && a.Finding.Needs == "" && over(a) {
			c.End(name, a.Last)
		}
	}
}
