package gpu

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Wear is the part of gpu_fault's settings for a GPU that still works.
type Wear struct {
	// PCIeReplaysPerMinute is the rate above the trickle that a healthy link replays.
	PCIeReplaysPerMinute float64 `yaml:"pcie_replays_per_minute"`
	// CorrectedErrorsPerMinute is the rate of corrected memory errors that counts as climbing.
	CorrectedErrorsPerMinute float64 `yaml:"corrected_errors_per_minute"`
	// MemoryCelsius is where memory is too hot, on a card that gives no limit of its own.
	MemoryCelsius float64 `yaml:"memory_celsius"`
	// UnheldAfter is how long a GPU may be busy while no job holds it. Zero allows it.
	UnheldAfter time.Duration `yaml:"unheld_after"`
}

func defaultWear() Wear {
	return Wear{PCIeReplaysPerMinute: 30, CorrectedErrorsPerMinute: 5, MemoryCelsius: 95, UnheldAfter: 15 * time.Minute}
}

// Validate checks the thresholds.
func (s *Wear) Validate() error {
	return cmp.Or(detect.MoreThan("pcie_replays_per_minute", s.PCIeReplaysPerMinute, 0),
		detect.MoreThan("corrected_errors_per_minute", s.CorrectedErrorsPerMinute, 0), detect.MoreThan("memory_celsius", s.MemoryCelsius, 0))
}

// The variants of gpu_fault that are wear. Each is a warning, since the work goes on.
const (
	wearNarrow    = "pcie_width"
	wearReplays   = "pcie_replays"
	wearCorrected = "corrected_errors"
	wearHotMemory = "memory_heat"
	wearUnheld    = "unheld"
)

func isWear(f *event.Finding) bool {
	return slices.Contains([]string{wearNarrow, wearReplays, wearCorrected, wearHotMemory, wearUnheld}, f.Variant)
}

// withWear fits gpu_fault's description to wear, which can slow a job, but is no reason for a crash, a hang or a bad loss.
func withWear(spec kind.Spec) kind.Spec {
	for i, link := range spec.Explains {
		spec.Explains[i].When = func(cause, symptom *event.Finding) bool {
			return !isWear(cause) && (link.When == nil || link.When(cause, symptom))
		}
	}
	onLink := func(cause, _ *event.Finding) bool { return cause.Variant == wearNarrow || cause.Variant == wearReplays }
	spec.Explains = append(spec.Explains,
		kind.Link{Effects: kind.Effects(event.SlowSteps, event.SlowCollective, event.SlowRank), When: kind.Both(onLink, kind.Acute)},
		kind.Link{Effects: kind.Effects(event.SlowGPU), When: func(cause, symptom *event.Finding) bool {
			return cause.Variant == wearHotMemory && symptom.Variant == "thermal" && cause.Node == symptom.Node && cause.Device == symptom.Device
		}})
	others := spec.Words
	spec.Words = func(f *event.Finding) kind.Words {
		if isWear(f) {
			return wearWords(f)
		}
		return others(f)
	}
	return spec
}

func wearWords(f *event.Finding) kind.Words {
	w := kind.Words{Subject: "GPU " + f.Device}
	switch f.Variant {
	case wearNarrow:
		against := map[string]string{"own": "it has had", "peers": "its peers have", "design": "it is built for"}[f.Facts.Text("against")]
		w.Predicate, w.Summary = "has a narrow PCIe link", fmt.Sprintf("It is busy on a link of x%.0f, where %s x%.0f.", f.Value, against, f.Usual)
	case wearReplays:
		w.Predicate = "has a noisy PCIe link"
		w.Summary = fmt.Sprintf("The link replays %.0f packets a minute, where a healthy one replays almost none.", f.Value)
	case wearCorrected:
		w.Predicate = "has climbing memory errors"
		w.Summary = fmt.Sprintf("It corrects %.0f errors a minute. Results are still right, but its memory is probably failing.", f.Value)
	case wearUnheld:
		w.Predicate = "is busy, and no job holds it"
		w.Summary = fmt.Sprintf(kind.AtDetection+"it had been in use for %s, probably by a process that a job has left behind.", words.Span(f.Facts.Number("busy")))
	case wearHotMemory:
		w.Predicate = "has hot memory"
		w.Summary = fmt.Sprintf("Its memory is at %.0f °C, against a limit of %.0f °C", f.Value, f.Usual) +
			words.If(f.Facts.Number("celsius") > 0, ", with the core at %.0f °C", f.Facts.Number("celsius")) + "."
	}
	return w
}

// wear is what a GPU's wear is measured from.
type wear struct {
	Activity stats.Gauge `cbor:"activity,omitzero"`
	Design   design      `cbor:"design,omitzero"`
	// Widest is the most lanes that the card has used, and MaxWidth the most that it can.
	Widest    uint8         `cbor:"widest,omitzero"`
	MaxWidth  uint8         `cbor:"max_width,omitzero"`
	MemoryMax float32       `cbor:"memory_max,omitzero"`
	Replays   stats.Counter `cbor:"replays,omitzero"`
	Corrected stats.Counter `cbor:"corrected,omitzero"`
}

// wearSustain outlasts a link that is waking from its idle state, and a burst of heat.
const wearSustain = 2 * time.Minute

func (w *wear) observe(c *detect.Check, settings *Wear) {
	w.Design.learn(c)
	if activity, ok := activityOf(c.Event); ok {
		w.Activity.Set(activity, c.At)
		w.judgeUnheld(c, activity, settings.UnheldAfter)
	}
	var width, memory float64
	for _, v := range c.Event.Values {
		switch v.Signal {
		case event.GPUPCIeWidth:
			width = v.Number
		case event.GPUPCIeMaxWidth:
			w.MaxWidth = uint8(v.Number)
		case event.GPUMemoryTemperature:
			memory = v.Number
		case event.GPUMaxMemoryTemperature:
			w.MemoryMax = float32(v.Number)
		case event.GPUPCIeReplays:
			// A link that changes its speed while idle replays a little.
			judgeClimb(c, wearReplays, &w.Replays, v, settings.PCIeReplaysPerMinute, w.idle(c))
		case event.GPUECCCorrected:
			judgeClimb(c, wearCorrected, &w.Corrected, v, settings.CorrectedErrorsPerMinute, false)
		}
	}
	if width > 0 && !w.Design.is(laptop|virtual) {
		w.judgeWidth(c, uint8(width))
	}
	if memory > 0 {
		w.judgeMemoryHeat(c, memory, settings.MemoryCelsius)
	}
}

func (w *wear) busy(c *detect.Check) bool {
	activity, known := w.Activity.Get(c.Reading())
	return known && activity >= busyActivity
}

func (w *wear) idle(c *detect.Check) bool {
	activity, known := w.Activity.Get(c.Reading())
	return known && activity < busyActivity
}

// judgeClimb looks for a count that keeps growing. It takes three bad minutes, since one burst can straddle two.
func judgeClimb(c *detect.Check, variant string, count *stats.Counter, v event.Value, perMinute float64, excused bool) {
	// Errors come and go with the load, so a finding outlasts a lull.
	const lull = 15 * time.Minute
	if count.Read(v.Signal, v.Number, c.Reading()); count.Span < time.Minute-time.Second {
		return
	}
	rate, span := count.Take()
	verdict := detect.BadIf(60*rate >= perMinute)
	a := c.Alarm(variant)
	if verdict == detect.Bad && excused || verdict == detect.Clear && c.IsOpen(variant) && a.Clears == 0 && c.At.Since(a.Last) < lull {
		return
	}
	at := detect.Sighting{Now: c.At, Began: c.At.Add(-span / 2), Covers: span, Gap: span + c.Gap}
	c.Judge(variant, verdict, at, detect.Proof{Samples: 3}, func() event.Finding {
		return event.Finding{Variant: variant, Signal: v.Signal, Value: 60 * rate}
	})
}

func (w *wear) judgeWidth(c *detect.Check, width uint8) {
	w.Widest = max(w.Widest, width)
	want, against := w.Widest, "own"
	switch {
	case width < want || width >= cmp.Or(w.MaxWidth, 16):
	case w.Design.is(socketed):
		want, against = cmp.Or(w.MaxWidth, 16), "design"
	case !w.Design.is(desktop):
		want, against = w.peersWidth(c), "peers"
	}
	v := detect.BadIf(width < want)
	if v == detect.Bad && !w.busy(c) {
		v = detect.Unknown // An idle link narrows by design.
	}
	c.Judge(wearNarrow, v, c.AtOnce(), detect.Sustained(wearSustain), func() event.Finding {
		return event.Finding{Variant: wearNarrow, Signal: event.GPUPCIeWidth, Value: float64(width), Usual: float64(want), Facts: event.Facts{"against": against}}
	})
}

// peersWidth is the least width of the node's other cards of this model, if there are two. Cards that share a narrow width are in narrow slots.
func (w *wear) peersWidth(c *detect.Check) uint8 {
	var room [16]uint8
	widths := room[:0]
	for _, g := range c.Node.GPUs {
		if peer := &detect.StateOf[health](&g.Subject).Wear; peer != w && g.Model == c.Device.Model && peer.MaxWidth == w.MaxWidth && peer.Widest > 0 {
			widths = append(widths, peer.Widest)
		}
	}
	if len(widths) < 2 {
		return 0
	}
	return slices.Min(widths)
}

func (w *wear) judgeMemoryHeat(c *detect.Check, celsius, limit float64) {
	// gddrCelsius is how much hotter than HBM the memory of a desktop card is built to run.
	const gddrCelsius = 10
	if w.MemoryMax > 0 {
		limit = float64(w.MemoryMax)
	} else if w.Design.is(desktop) {
		limit += gddrCelsius
	}
	// A card throttles to stay at its limit, so a reading just under it is no recovery.
	bad := celsius >= limit || c.IsOpen(wearHotMemory) && celsius > limit-nearCelsius
	c.Judge(wearHotMemory, detect.BadIf(bad), c.AtOnce(), detect.Sustained(wearSustain), func() event.Finding {
		core, _ := c.Event.Values.Get(event.GPUTemperature)
		return event.Finding{Variant: wearHotMemory, Signal: event.GPUMemoryTemperature, Value: celsius, Usual: limit, Facts: event.Facts{"celsius": core}}
	})
}
