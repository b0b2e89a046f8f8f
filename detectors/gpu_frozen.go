package detectors

import (
	"fmt"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const lostFrozen = "frozen"

// freshness tells live readings from an exporter's repeats, by the energy counter, which cannot stand still.
type freshness struct {
	Energy counter
	Digest uint64
	// Moved is when the readings last changed, and Refresh how often they do.
	Moved   instant
	Refresh cadence
	// Counts is set once the energy has grown: some GPUs report a constant.
	Counts, Frozen bool
}

// observe reports whether the sample is an old one over again, and so says nothing new.
func (f *freshness) observe(c *check, digest uint64) bool {
	energy, ok := c.event.Values.Get(event.GPUEnergy)
	if !ok {
		return false
	}
	watched := c.now.since(f.Energy.At) <= c.gap
	growth, known := f.Energy.read(event.GPUEnergy, energy, c.reading())
	if f.Energy.Feed != c.feed {
		return false
	}
	f.Counts = f.Counts || known && growth > 0
	repeat := f.Counts && digest == f.Digest
	switch {
	case !repeat:
		if f.Moved != 0 && !f.Frozen {
			f.Refresh.add(c.now.since(f.Moved))
		}
		f.Digest, f.Moved, f.Frozen = digest, c.now, false
	case !watched && !f.Frozen:
		f.Moved = c.now
	}
	if settings := &c.settings.TelemetryLost; !settings.Disabled {
		f.Frozen = repeat && c.now.since(f.Moved) >= max(settings.MinSilence, staleSpan, f.Refresh.interval()*3/2)
		f.judge(c)
	}
	return repeat
}

// judge keeps one finding for the node, since its GPUs freeze together.
func (f *freshness) judge(c *check) {
	whole := c.onNode()
	if !f.Frozen {
		stillFrozen := func(g *gpu) bool { return g.Freshness.Frozen && c.now.since(g.Freshness.Energy.At) <= c.gap }
		if whole.isOpen(event.TelemetryLost, lostFrozen) && !slices.ContainsFunc(c.node.GPUs, stillFrozen) {
			whole.ease(event.TelemetryLost, lostFrozen, c.atOnce())
		}
		return
	}
	at := sighting{now: c.now, began: f.Moved, gap: c.gap}
	whole.judge(event.TelemetryLost, lostFrozen, verdictBad, at, proof{}, func() event.Finding {
		return event.Finding{
			Variant: lostFrozen, Headline: "GPU readings" + c.where() + " are frozen",
			Summary: fmt.Sprintf("Every reading of GPU %s, even its energy counter, has stood still for %s. The source is serving old values, so the state of the GPUs is unknown.",
				c.device.Name, spoken(c.now.since(f.Moved).Seconds())),
		}
	})
}
