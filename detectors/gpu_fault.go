package detectors

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// GPUFaultSettings are the thresholds of gpu_fault.
type GPUFaultSettings struct {
	// Disabled turns the detector off.
	Disabled bool `yaml:"disabled"`
	// IgnoreXids lists the codes that raise nothing.
	IgnoreXids []int `yaml:"ignore_xids"`
	// NVLinkErrorsPerSecond is the rate above the trickle that healthy links correct.
	NVLinkErrorsPerSecond float64 `yaml:"nvlink_errors_per_second"`
	// Expect states how many GPUs nodes have. The first match counts.
	Expect []ExpectedGPUs `yaml:"expect"`
}

// Validate checks the thresholds.
func (s GPUFaultSettings) Validate() error {
	return moreThan("nvlink_errors_per_second", s.NVLinkErrorsPerSecond, 0)
}

// ExpectedGPUs is what a site says that some nodes have.
type ExpectedGPUs struct {
	// Nodes is a shell pattern, such as "gpu*".
	Nodes string `yaml:"nodes"`
	// GPUs is the number of cards.
	GPUs int `yaml:"gpus"`
}

// Validate checks the pattern and the count.
func (x ExpectedGPUs) Validate() error {
	return cmp.Or(aNodePattern(x.Nodes), moreThan("gpus", float64(x.GPUs), 0))
}

// The variants of gpu_fault other than an Xid's code.
const (
	faultECC     = "ecc"
	faultRemap   = "row_remap"
	faultNVLink  = "nvlink"
	faultMissing = "missing"
)

// gpuHealth holds the counts that a GPU's faults are measured from.
type gpuHealth struct {
	ECC, Remapped, NVLink, LastXid counter
	// XidArrived is on the service's clock.
	XidArrived instant
}

func (g *gpu) judgeHealth(c *check, stale bool) {
	g.judgeSiblings(c)
	if missing, _ := c.event.Values.Get(event.GPUMissing); stale || missing == 1 {
		return
	}
	c.ease(event.GPUFault, faultMissing, c.atOnce())
	g.easeXids(c)
	h := &g.Health
	for _, v := range c.event.Values {
		switch v.Signal {
		case event.GPUECCUncorrected:
			judgeMemoryErrors(c, &h.ECC, v)
		case event.GPURemappedUncorrectable:
			judgeMemoryErrors(c, &h.Remapped, v)
		case event.GPURemapFailed:
			c.judge(event.GPUFault, faultRemap, badIf(v.Number == 1), c.atOnce(), proof{}, func() event.Finding {
				return event.Finding{
					Severity: event.Critical, Variant: faultRemap, Signal: v.Signal, Value: 1,
					Headline: c.subject("GPU") + " could not remap a bad memory row",
					Summary:  "A row remap has failed, so faulty memory is still in use.",
				}
			})
		case event.GPUNVLinkErrors:
			h.judgeNVLink(c, v)
		case event.GPULastXid:
			g.judgeXidGauge(c, v.Number)
		}
	}
}

func judgeMemoryErrors(c *check, count *counter, v event.Value) {
	growth, known := count.read(v.Signal, v.Number, c.reading())
	if !known {
		return
	}
	c.judge(event.GPUFault, faultECC, badIf(growth > 0), c.atOnce(), proof{}, func() event.Finding {
		return event.Finding{
			Severity: event.Critical, Variant: faultECC, Signal: v.Signal, Value: v.Number, Usual: v.Number - growth, Count: int64(growth),
			Headline: c.subject("GPU") + " has an uncorrectable memory error",
			Summary:  fmt.Sprintf("%s rose from %.0f to %.0f. Work on this GPU may be corrupt.", v.Signal.Help(), v.Number-growth, v.Number),
		}
	})
}

func (h *gpuHealth) judgeNVLink(c *check, v event.Value) {
	h.NVLink.read(v.Signal, v.Number, c.reading())
	if h.NVLink.Span < rateSpan {
		return
	}
	rate, span := h.NVLink.take()
	bad := rate >= c.settings.GPUFault.NVLinkErrorsPerSecond
	c.judge(event.GPUFault, faultNVLink, badIf(bad), c.over(span), proof{}, func() event.Finding {
		return event.Finding{
			Variant: faultNVLink, Signal: v.Signal, Value: rate,
			Headline: c.subject("GPU") + " has NVLink errors",
			Summary:  fmt.Sprintf("NVLink errors are growing by %.1f a second, where a healthy link has almost none.", rate),
		}
	})
}

func describeMissing(c *check, summary string) event.Finding {
	return event.Finding{
		Severity: event.Critical, Variant: faultMissing, Waste: 1,
		Headline: c.subject("GPU") + " has disappeared", Summary: summary,
	}
}

// leastAbsence keeps a fast source's lost sample from passing for a lost GPU.
const leastAbsence = 10 * time.Second

// judgeSiblings looks for a GPU that this one's source has left out of two polls running.
func (g *gpu) judgeSiblings(c *check) {
	own := &g.Device.Feeds[c.feed]
	interval := own.Cadence.interval()
	// A sibling that comes later in each poll has only missed this one once the next begins.
	missedBy := interval / 2
	for _, sibling := range c.node.GPUs {
		if sibling == g {
			missedBy += interval
			continue
		}
		last := sibling.Device.lastSeen()
		if own.Before.since(last) <= missedBy || c.now.since(last) < leastAbsence || !sibling.vanished(c, own) {
			continue
		}
		other := *c
		other.device = &sibling.Device
		at := sighting{now: c.now, began: last.add(interval), gap: c.gap}
		other.judge(event.GPUFault, faultMissing, verdictBad, at, proof{}, func() event.Finding {
			return describeMissing(&other, fmt.Sprintf("It has been absent for %s, while the node's other GPUs still report.", spoken(c.now.since(last).Seconds())))
		})
	}
	countGPUs(c)
}

// vanished reports whether the GPU belongs in the polls of a sibling's feed, and is overdue by its own pace.
func (g *gpu) vanished(c *check, sibling *feed) bool {
	due := slices.ContainsFunc(g.Device.Feeds, func(f feed) bool {
		return f.Source == sibling.Source && f.Signals&sibling.Signals != 0 && !f.Stopped &&
			f.Cadence.interval() > 0 && c.now.since(f.Last) > f.Cadence.interval()*3/2
	})
	// MIG instances come and go, and a card that is cut into them may be listed only through them.
	return due && !isSlice(g.Device.Name) && !slices.ContainsFunc(c.node.GPUs, func(other *gpu) bool {
		return isSlice(other.Device.Name) && other.card() == g.Device.Name && other.Device.lastSeen() > g.Device.lastSeen()
	})
}

func (g *gpu) card() string {
	card, _, _ := strings.Cut(g.Device.Name, ".")
	return card
}

// censusProof gives every device of a node the time to be heard from.
func censusProof() proof { return proof{lasting: 10 * time.Second, samples: 3} }

// countGPUs compares the cards ever seen with the site's word. One that vanished later has its own finding.
func countGPUs(c *check) {
	n, expect := c.node, c.settings.GPUFault.Expect
	if len(expect) == 0 || c.now.since(n.CountedGPUs) < samePoll {
		return
	}
	n.CountedGPUs = c.now
	i := slices.IndexFunc(expect, func(x ExpectedGPUs) bool { return matchesNode(x.Nodes, n.Name) })
	if i < 0 {
		return
	}
	cards := 0
	for at, g := range n.GPUs {
		sameCard := func(other *gpu) bool { return len(other.Device.Feeds) > 0 && other.card() == g.card() }
		if slices.IndexFunc(n.GPUs, sameCard) == at {
			cards++
		}
	}
	whole, want := c.onNode(), expect[i].GPUs
	whole.judge(event.GPUFault, faultMissing, badIf(cards < want), c.atOnce(), censusProof(), func() event.Finding {
		return event.Finding{
			Variant: faultMissing, Value: float64(cards), Usual: float64(want),
			Headline: fmt.Sprintf("%s has %d of its %d GPUs", n.Name, cards, want),
			Summary:  fmt.Sprintf("The settings expect %d GPUs on this node, and %d have reported.", want, cards),
		}
	})
}
