package detectors

import (
	"math"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// gpu is one GPU or MIG instance.
type gpu struct {
	Device device
	// Activity is utilisation, or the nearest signal to it that the sources give.
	Activity, Temperature, Power, Clock, Reasons gauge
	PowerLimit, MaxClock                         float32
	Throttling                                   throttling
	Health                                       gpuHealth
	Freshness                                    freshness
}

func (g *gpu) base() *device { return &g.Device }

func (g *gpu) observe(c *check) bool {
	g.Device.identify(c)
	alarmed := g.judgeAlarms(c)
	if isOneOff(c.event) || !g.Device.admit(c) {
		return alarmed
	}
	digest := g.read(c)
	stale := g.Freshness.observe(c, digest)
	if !c.settings.GPUFault.Disabled {
		g.judgeHealth(c, stale)
	}
	if !stale && !c.settings.GPUThrottling.Disabled {
		g.judgeThrottling(c)
	}
	return true
}

// read keeps the event's gauges, and returns a digest of all its values.
func (g *gpu) read(c *check) (digest uint64) {
	activity, hasUtilization := -1.0, false
	for _, v := range c.event.Values {
		digest += (math.Float64bits(v.Number)>>20 ^ math.Float64bits(v.Number)) * (2*uint64(v.Signal) + 1)
		switch v.Signal {
		case event.GPUUtilization:
			activity, hasUtilization = v.Number, true
		case event.GPUSMActive, event.GPUSMOccupancy:
			// These read far lower than utilisation on a GPU that is working well.
			if !hasUtilization {
				activity = max(activity, min(5*v.Number, 1))
			}
		case event.GPUTemperature:
			g.Temperature.set(v.Number, c.now)
		case event.GPUPower:
			g.Power.set(v.Number, c.now)
		case event.GPUSMClock:
			g.Clock.set(v.Number, c.now)
		case event.GPUThrottleReasons:
			g.Reasons.set(v.Number, c.now)
		case event.GPUPowerLimit:
			g.PowerLimit = float32(v.Number)
		case event.GPUMaxSMClock:
			g.MaxClock = float32(v.Number)
		}
	}
	if activity >= 0 {
		g.Activity.set(activity, c.now)
	}
	return digest
}

// like reports whether two GPUs should run alike.
func (g *gpu) like(peer *gpu) bool {
	return peer != g && peer.Device.Model == g.Device.Model && peer.MaxClock == g.MaxClock && peer.PowerLimit == g.PowerLimit
}
