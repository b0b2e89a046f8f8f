package sim

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// model is a generation of GPU, with the node that it came in.
type model struct {
	name                  string
	idleWatts, limitWatts float64
	idleMHz, boostMHz     float64
	// slowdown is the temperature at which it lowers its clock.
	slowdown float64
	// reasons is false where the exporter leaves out the throttle reasons.
	reasons  bool
	linkGbps float64
}

var models = []model{
	{"NVIDIA H100 80GB HBM3", 72, 700, 345, 1980, 87, true, 400},
	{"NVIDIA A100-SXM4-80GB", 58, 400, 210, 1410, 85, true, 200},
	{"NVIDIA RTX 6000 Ada Generation", 24, 300, 210, 2730, 88, true, 100},
	{"Tesla V100-SXM2-32GB", 40, 300, 135, 1530, 84, false, 100},
}

type gpu struct {
	*model
	node        *node
	index, uuid string
	rank        *rank
	// resistance is degrees over the inlet for each watt, and powerFactor how this chip's draw differs from others'.
	resistance, powerFactor float64

	reading
	driver                                      driver
	corrected, uncorrected, lastXid, linkErrors float64

	// drop is the share of its clock that a fault takes, for reason.
	drop                           float64
	reason                         int
	uncooled, missing, remapFailed bool
	linkErrorRate                  float64
	// lanes is the width of its PCIe link when it is awake. The rest are wear.
	lanes, replays, replayRate, correctedRate, memoryHeat float64
	// capped is the share of its power limit that has been taken away.
	capped float64
}

// reading is what a frozen collector goes on repeating.
type reading struct {
	busy, effort, watts, mhz, celsius, energy float64
	reasonBits                                int
}

func (c *Cluster) newGPU(n *node, m *model, index int) *gpu {
	g := &gpu{
		model: m, node: n, index: strconv.Itoa(index), uuid: fmt.Sprintf("GPU-%s-%d", n.name, index),
		resistance: c.between(36, 52) / m.limitWatts, powerFactor: c.around(0.03),
	}
	g.celsius, g.lanes = n.inlet+8, 16
	if strings.Contains(m.name, "RTX") && index%2 == 1 {
		g.lanes = 8 // A workstation's second slots are narrower.
	}
	if c.quirk("old ECC count", 0.15) {
		g.corrected, g.uncorrected = 340, 2
	}
	if c.quirk("sticky Xid gauge", 0.1) {
		g.lastXid = pick(c.random, []float64{31, 48, 94})
	}
	return g
}

// run works out one interval of the GPU. Power grows with the square of the clock, the driver
// lowers the clock to keep under the power limit, and the temperature lags behind the power.
func (c *Cluster) run(g *gpu) {
	g.busy, g.effort, g.reasonBits = 0, 0, 0
	clock := 1.0
	if g.rank != nil {
		g.busy, g.effort = c.demand(g.rank)
		clock = g.rank.job.clocks
		if clock < 1 {
			g.reasonBits = event.ThrottleApplicationClocks
		}
	}
	wanted := g.effort * g.powerFactor * c.around(0.03)
	if over := wanted * clock * clock / (1 - g.capped); over > 1 {
		// The deeper the cap, the more the clock hunts.
		clock = min(clock, clock/math.Sqrt(over)*c.around(min(0.06, 0.1*(over-1))))
		g.reasonBits |= event.ThrottlePowerCap
	}
	if g.drop > 0 && g.busy > 0 {
		clock *= min(1, (1-g.drop)*c.around(0.01))
		g.reasonBits = g.reason
	}
	g.watts = g.idleWatts*c.around(0.01) + (g.limitWatts-g.idleWatts)*min(1, wanted*clock*clock)
	if g.capped > 0 {
		g.watts = min(g.watts, g.limitWatts*(1-g.capped))
	}
	g.mhz = 15 * math.Round(g.boostMHz*clock/15)
	if g.busy == 0 && (g.rank == nil || g.rank.job.work == serves) {
		g.mhz, g.reasonBits = g.idleMHz, event.ThrottleIdle
	}
	settles := g.node.inlet + g.node.extraHeat/2 + 4 + g.resistance*g.watts
	if g.uncooled && g.busy > 0 {
		settles = g.slowdown + 2
	}
	g.celsius += 0.4 * (settles - g.celsius)
	g.energy += g.watts * interval
}

func (c *Cluster) sampleGPU(g *gpu) {
	if !g.node.frozen {
		c.run(g)
	}
	e := c.device(g.node, "gpu", g.index)
	e.UUID, e.Model = g.uuid, g.name
	if g.missing {
		c.put(event.GPUMissing, 1)
		return
	}
	r := g.reading
	if !g.node.frozen && c.chance(12*daily) {
		c.glitch(g, &r)
	}
	g.linkErrors += c.count(g.linkErrorRate * interval)
	c.put(event.GPUUtilization, math.Round(100*r.busy)/100)
	c.put(event.GPUTemperature, math.Round(r.celsius))
	c.put(event.GPUPower, math.Round(10*r.watts)/10)
	c.put(event.GPUPowerLimit, math.Round(g.limitWatts*(1-g.capped)))
	c.put(event.GPUEnergy, math.Round(r.energy))
	c.put(event.GPUSMClock, r.mhz)
	if g.reasons {
		c.put(event.GPUThrottleReasons, float64(r.reasonBits))
	} else {
		c.put(event.GPULastXid, g.lastXid)
	}
	c.put(event.GPUECCUncorrected, g.uncorrected)
	c.put(event.GPURemapFailed, bit(g.remapFailed))
	c.put(event.GPUNVLinkErrors, g.linkErrors)
	c.putDriver(g)
	if c.config.Detailed || !c.config.Uniform {
		c.sampleWear(g, r)
	}
	if !c.config.Detailed {
		return
	}
	effort := math.Round(100*min(1, r.effort)) / 100
	c.put(event.GPUSMActive, 0.9*effort)
	c.put(event.GPUSMOccupancy, 0.5*effort)
	c.put(event.GPUMemoryBandwidth, 0.6*effort)
	c.put(event.GPUMemoryUsed, bit(g.rank != nil)*3e10)
	c.put(event.GPUMaxSMClock, g.boostMHz)
	c.put(event.GPUMemoryClock, 1593)
	c.put(event.GPURemappedCorrectable, 0)
}

// sampleWear adds the signals of wear. An idle link narrows, and a healthy one replays now and then.
func (c *Cluster) sampleWear(g *gpu, r reading) {
	if !g.node.frozen {
		g.replays += (g.replayRate + 0.002) * interval
		g.corrected += g.correctedRate * interval
	}
	if !c.config.Uniform {
		c.put(event.GPUPCIeWidth, max(1, g.lanes*bit(r.busy > 0)))
	}
	c.put(event.GPUPCIeReplays, math.Floor(g.replays))
	c.put(event.GPUECCCorrected, math.Floor(g.corrected))
	c.put(event.GPUMemoryTemperature, math.Round(max(g.celsius+3, g.memoryHeat)))
}

// glitch spoils one sample.
func (c *Cluster) glitch(g *gpu, r *reading) {
	switch {
	case r.busy > 0 && c.quirk("one hot sample", 0.5):
		r.celsius, r.mhz, r.reasonBits = g.slowdown+1, 15*math.Round(r.mhz*0.7/15), event.ThrottleSoftwareThermal
	case c.quirk("impossible reading", 0.3):
		r.celsius = pick(c.random, []float64{345, 82505, 9223372036854775792})
	case c.quirk("one corrected ECC error", 0.1):
		g.corrected++
	case c.config.Quirks && c.chance(0.03):
		c.after(0, func() { c.logHarmless(g) })
	}
}

// xid logs an Xid, which stands for repeats occurrences.
func (c *Cluster) xid(g *gpu, code, repeats float64, text string) {
	g.lastXid = code
	e := c.emit(event.TypeDevice, "kernel-log", c.Now())
	e.Node, e.Device, e.Text = g.node.name, g.index, fmt.Sprintf("NVRM: Xid: %.0f, %s", code, text)
	c.put(event.GPUXid, code)
	if repeats > 1 {
		c.put(event.GPUXidRepeats, repeats)
	}
}
