// Package gpu has the kinds that are found in GPUs' own signals.
package gpu

import (
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Fault is gpu_fault: an error that the driver reports, or a GPU that is gone.
type Fault struct {
	detect.Switch `yaml:",inline"`
	// IgnoreXids lists the codes that raise nothing.
	IgnoreXids []int `yaml:"ignore_xids"`
	// NVLinkErrorsPerSecond is the rate above the trickle that healthy links correct.
	NVLinkErrorsPerSecond float64 `yaml:"nvlink_errors_per_second"`
	// Expect states how many GPUs nodes have. The first match counts.
	Expect []Expected `yaml:"expect"`
	// Wear says when a GPU that still works is worn.
	Wear Wear `yaml:"wear"`
}

// SetDefaults implements detect.Definition.
func (s *Fault) SetDefaults() { s.NVLinkErrorsPerSecond, s.Wear = 1, defaultWear() }

// Validate checks the thresholds.
func (s *Fault) Validate() error {
	return detect.MoreThan("nvlink_errors_per_second", s.NVLinkErrorsPerSecond, 0)
}

// Kind implements detect.Definition.
func (s *Fault) Kind() (kind.Spec, []detect.Maker) {
	const burst = 15 * time.Second
	causes := kind.CrashOf(event.ClassCUDAError, event.ClassECC, event.ClassNCCLTimeout, event.ClassNCCLError,
		event.ClassException, event.ClassSignal, event.ClassNodeFailure)
	spec := kind.Spec{
		Name: "gpu_fault", CauseAtInfo: true, Words: faultWords, Charts: kind.Beside(event.GPUUtilization, event.GPUPower),
		UsualIsNoLevel: func(f *event.Finding) bool { return f.Variant == wearHotMemory },
		Explains: []kind.Link{
			{Effects: kind.Effects(event.Stalled, event.IdleGPUs, event.SlowSteps, event.SlowCollective, event.SlowRank), When: kind.Acute},
			{Effects: kind.Effects(event.Crashed), When: kind.Both(kind.Acute, causes)},
			{Effects: kind.Effects(event.DeadLoss, event.BadGradients), When: kind.Together},
		},
		Groups: []*kind.Group{
			{Places: kind.SameDevice, Within: burst}, {Places: kind.SameJobAndNode, Within: burst},
			{Places: kind.SameNode, Within: 2 * time.Minute, Least: 3}, {Places: sameCard},
		},
	}
	return withWear(spec), []detect.Maker{
		detect.On(detect.GPUs, func(d *health) { d.settings = s }),
		detect.On(detect.Nodes, func(d *census) { d.settings = s }),
	}
}

// The variants of gpu_fault other than an Xid's code.
const (
	faultECC     = "ecc"
	faultRemap   = "row_remap"
	faultPending = "remap_pending"
	faultVerdict = "recovery_action"
	faultNVLink  = "nvlink"
	faultMissing = "missing"
)

func faultWords(f *event.Finding) kind.Words {
	w := kind.Words{Subject: "GPU " + f.Device}
	switch absent := f.Facts.Number("absent"); {
	case f.Variant == faultECC:
		w.Predicate = "has an uncorrectable memory error"
		w.Summary = fmt.Sprintf("%s rose from %.0f to %.0f. Work on this GPU may be corrupt.", f.Signal.Help(), f.Usual, f.Value)
	case f.Variant == faultRemap:
		w.Predicate, w.Summary = "could not remap a bad memory row", "A row remap has failed, so faulty memory is still in use."
	case f.Variant == faultPending:
		w.Predicate, w.Summary = "needs a reset to take bad memory out of use", "A row remap or a page retirement is pending."
	case f.Variant == faultVerdict:
		return verdictWords(f)
	case f.Variant == faultNVLink:
		w.Predicate = "has NVLink errors"
		w.Summary = fmt.Sprintf("NVLink errors are growing by %.1f a second, where a healthy link has almost none.", f.Value)
	case f.Variant != faultMissing:
		return xidWords(f)
	case f.Usual > 0:
		w.Subject, w.Predicate = "", fmt.Sprintf("%s has %.0f of its %.0f GPUs", f.Node, f.Value, f.Usual)
		w.Summary = fmt.Sprintf("The settings expect %.0f GPUs on this node, and %.0f have reported.", f.Usual, f.Value)
	case absent > 0:
		w.Predicate = "has disappeared"
		w.Summary = fmt.Sprintf(kind.AtDetection+"it had been absent for %s, while the node's other GPUs still reported.", words.Span(absent))
	default:
		w.Predicate, w.Summary = "has disappeared", "The driver has lost the GPU."
	}
	return w
}

// health holds the counts that a GPU's faults are measured from.
type health struct {
	settings *Fault
	ECC      stats.Counter `cbor:"ecc,omitzero"`
	Remapped stats.Counter `cbor:"remapped,omitzero"`
	NVLink   stats.Counter `cbor:"nvlink,omitzero"`
	LastXid  stats.Counter `cbor:"last_xid,omitzero"`
	Wear     wear          `cbor:"wear,omitzero"`
	// XidArrived is on the service's clock.
	XidArrived stats.Instant `cbor:"xid_arrived,omitzero"`
	// MarkedBy is the source that has said, in place of readings, that the GPU requires a reset.
	MarkedBy string `cbor:"marked_by,omitzero"`
}

func (h *health) Observe(c *detect.Check) {
	judgeSiblings(c)
	if c.Replaced {
		*h = health{settings: h.settings}
	}
	if missing, _ := c.Event.Values.Get(event.GPUMissing); c.Repeat || missing == 1 {
		return
	}
	if len(c.Device.Alarms) > 0 {
		noteReturn(c)
		c.Ease(faultMissing, c.AtOnce())
		dropHeld(c)
		easeXids(c)
	}
	h.Wear.observe(c, &h.settings.Wear)
	h.judgeVerdict(c)
	resetAfter := c.ResetAfter
	for _, v := range c.Event.Values {
		switch v.Signal {
		case event.GPUECCUncorrected:
			resetAfter = max(resetAfter, h.ECC.FellAfter(v.Number, c.Reading()))
			judgeMemoryErrors(c, &h.ECC, v)
		case event.GPURemappedUncorrectable:
			judgeMemoryErrors(c, &h.Remapped, v)
		case event.GPURemapPending:
			judgePendingRemap(c, v)
		case event.GPURemapFailed:
			c.Judge(faultRemap, detect.BadIf(v.Number == 1), c.AtOnce(), detect.Proof{}, func() event.Finding {
				return event.Finding{Severity: event.Critical, Needs: event.NeedsRepair, Variant: faultRemap, Signal: v.Signal, Value: 1}
			})
		case event.GPUNVLinkErrors:
			h.judgeNVLink(c, v)
		case event.GPULastXid:
			h.judgeXidGauge(c, v.Number)
		}
	}
	noteReset(c, resetAfter)
}

func judgeMemoryErrors(c *detect.Check, count *stats.Counter, v event.Value) {
	growth, known := count.Read(v.Signal, v.Number, c.Reading())
	if known && growth > 0 {
		f := reset.finding(faultECC)
		f.Signal, f.Value, f.Usual, f.Count = v.Signal, v.Number, v.Number-growth, int64(growth)
		raise(c, &c.Findings, faultECC, f)
	} else if open := c.Finding(faultECC); open != nil && open.Needs == "" {
		c.Ease(faultECC, c.AtOnce()) // It is from a snapshot of the first release, and ends as it would have.
	}
}

func (h *health) judgeNVLink(c *detect.Check, v event.Value) {
	h.NVLink.Read(v.Signal, v.Number, c.Reading())
	if h.NVLink.Span < stats.RateSpan {
		return
	}
	rate, span := h.NVLink.Take()
	c.Judge(faultNVLink, detect.BadIf(rate >= h.settings.NVLinkErrorsPerSecond), c.Over(span), detect.Proof{}, func() event.Finding {
		return event.Finding{Variant: faultNVLink, Signal: v.Signal, Value: rate}
	})
}
