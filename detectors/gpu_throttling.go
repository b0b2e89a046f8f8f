package detectors

import (
	"cmp"
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// ThrottlingSettings are the thresholds of gpu_throttling.
type ThrottlingSettings struct {
	// Disabled turns the detector off.
	Disabled bool `yaml:"disabled"`
	// MinDrop is the share by which a busy GPU's clock must fall.
	MinDrop float64 `yaml:"min_drop"`
	// HotCelsius is where a drop counts as thermal when the source gives no reason bits.
	HotCelsius float64 `yaml:"hot_celsius"`
	// Sustain is how long the drop must last.
	Sustain time.Duration `yaml:"sustain"`
}

// Validate checks the thresholds.
func (s ThrottlingSettings) Validate() error {
	return cmp.Or(aShare("min_drop", s.MinDrop), moreThan("hot_celsius", s.HotCelsius, 0), notNegative("sustain", s.Sustain))
}

const (
	thermalBits  = event.ThrottleSoftwareThermal | event.ThrottleHardwareThermal
	hardwareBits = event.ThrottleHardwareSlowdown | event.ThrottleHardwareThermal | event.ThrottlePowerBrake
	troubleBits  = thermalBits | hardwareBits

	busyActivity = 0.5
	// A GPU that runs at its power limit must be this much hotter before heat is blamed for its clock.
	cappedMarginCelsius = 3
	// This much over hot, a GPU with no history is held to its top clock, or else to the slowest boost clock in use.
	scorchingMarginCelsius = 6
	slowestBoostMHz        = 1300
)

// throttling is what a GPU's clock is compared with.
type throttling struct {
	Clock, Power baseline
	Violation    counter
	// Flagged is when the GPU last gave a reason that means trouble.
	Flagged instant
}

// clockSample is what one moment says about a GPU's clock.
type clockSample struct {
	clock, reference, temperature float64
	// peersPower is the usual draw of the peers that gave the reference.
	peersPower float64
	// against names the reference: its own past, its peers or its model.
	against        string
	bits           int
	hasBits, isHot bool
}

func (s *clockSample) drop() float64 {
	if s.clock == 0 || s.reference == 0 {
		return 0
	}
	return max(1-s.clock/s.reference, 0)
}

func (g *gpu) judgeThrottling(c *check) {
	t, settings := &g.Throttling, &c.settings.GPUThrottling
	if total, ok := c.event.Values.Get(event.GPUThermalViolation); ok {
		if growth, known := t.Violation.read(event.GPUThermalViolation, total, c.reading()); known && growth > 0 {
			t.Flagged = c.now
		}
	}
	_, newClock := c.event.Values.Get(event.GPUSMClock)
	if _, newBits := c.event.Values.Get(event.GPUThrottleReasons); !newClock && !newBits {
		return
	}
	s := g.clockSample(c)
	activity, hasActivity := g.Activity.get(c)
	busy := activity >= busyActivity || !hasActivity && s.bits&event.ThrottleIdle == 0
	troubled := s.bits&troubleBits != 0
	if troubled && s.hasBits {
		t.Flagged = c.now
		t.Clock.hold(c.now)
	}
	if usual, ok := c.usual(&t.Clock, event.GPUThrottling, ""); ok {
		s.reference, s.against = usual, "its usual"
	}
	c.usual(&t.Power, event.GPUThrottling, "")

	v, need := verdictClear, proof{lasting: settings.Sustain, samples: 2}
	switch {
	case s.bits&event.ThrottlePowerBrake != 0:
		g.widenReference(c, &s)
		v, need.lasting = verdictBad, settings.Sustain*2/3
	case !busy && (troubled || s.isHot && !s.hasBits):
		v = verdictUnknown
	case !busy:
	case troubled:
		v = g.judgeWithReason(c, &s)
	case s.hasBits:
		// The thermal bit flickers while the clock stays down.
		if c.now.since(t.Flagged) < staleSpan && s.drop() >= settings.MinDrop {
			v = verdictUnknown
		}
	case s.isHot:
		v = g.judgeByHeat(c, &s)
	case s.temperature == 0 && s.drop() >= settings.MinDrop:
		v = verdictUnknown
	}
	p := c.judge(event.GPUThrottling, "", v, c.atOnce(), need, func() event.Finding { return describeThrottling(c, &s) })
	if p == nil && v == verdictClear && busy && newClock && !troubled {
		t.Clock.learn(c.now, s.clock)
		if power, ok := g.Power.get(c); ok {
			t.Power.learn(c.now, power)
		}
	}
	if p != nil && p.Finding != nil && v == verdictBad && s.drop() >= p.Finding.Waste+settings.MinDrop {
		worse, f := describeThrottling(c, &s), p.Finding
		f.Headline, f.Summary, f.Value, f.Usual, f.Waste = worse.Headline, worse.Summary, worse.Value, worse.Usual, worse.Waste
		c.report(*f)
	}
}

func (g *gpu) clockSample(c *check) clockSample {
	var s clockSample
	if clock, ok := g.Clock.get(c); ok {
		s.clock = clock
	}
	if temperature, ok := g.Temperature.get(c); ok {
		s.temperature, s.isHot = temperature, temperature >= c.settings.GPUThrottling.HotCelsius
	}
	if bits, ok := g.Reasons.get(c); ok {
		s.bits, s.hasBits = int(bits), true
	} else if t := &g.Throttling; t.Flagged != 0 && t.Violation.Known && c.now.since(t.Flagged) < staleSpan {
		s.bits = event.ThrottleSoftwareThermal
	}
	return s
}

// widenReference raises the reference to the usual clock of the GPU's peers, which shows up one that was always slow.
func (g *gpu) widenReference(c *check, s *clockSample) {
	var room, powerRoom [16]float64
	clocks, powers := room[:0], powerRoom[:0]
	for _, peer := range c.node.GPUs {
		if len(clocks) == len(room) || !g.like(peer) {
			continue
		}
		if minuteOf(c.now)-peer.Throttling.Clock.Minute > 2 {
			continue
		}
		if usual, ok := peer.Throttling.Clock.usual(); ok {
			power, _ := peer.Throttling.Power.usual()
			clocks, powers = append(clocks, usual), append(powers, power)
		}
	}
	// GPUs that are not known to be of one model are compared only when several agree.
	if len(clocks) < 2 && g.Device.Model == "" && s.reference > 0 && s.bits&troubleBits == 0 {
		return
	}
	if peers := middleOf(clocks); peers > s.reference {
		s.reference, s.against, s.peersPower = peers, "its peers'", middleOf(powers)
	}
}

func (g *gpu) judgeWithReason(c *check, s *clockSample) verdict {
	g.widenReference(c, s)
	if s.reference == 0 && g.MaxClock > 0 {
		s.reference, s.against = float64(g.MaxClock), "its top"
	}
	if s.clock == 0 || s.reference == 0 {
		// A hardware slowdown at least halves the clock. Heat alone needs the thermometer not to disagree.
		return badIf(s.bits&hardwareBits != 0 || s.isHot || s.temperature == 0)
	}
	return badIf(s.drop() >= c.settings.GPUThrottling.MinDrop-1e-6)
}

// judgeByHeat decides without reason bits. The power cap lowers clocks too, but it holds the power up, where heat brings it down.
func (g *gpu) judgeByHeat(c *check, s *clockSample) verdict {
	settings := &c.settings.GPUThrottling
	g.widenReference(c, s)
	power, hasPower := g.Power.get(c)
	ceiling := float64(g.PowerLimit)
	if ceiling == 0 {
		ceiling, _ = g.Throttling.Power.usual()
		ceiling = max(ceiling, s.peersPower)
	}
	capped := hasPower && ceiling > 0 && power >= 0.95*ceiling
	if s.reference == 0 && !capped && s.temperature >= settings.HotCelsius+scorchingMarginCelsius {
		s.reference, s.against = slowestBoostMHz, "a healthy GPU's"
		if g.MaxClock > 0 {
			s.reference = 0.9 * float64(g.MaxClock)
		}
	}
	if capped {
		return badIf(s.drop() >= 2*settings.MinDrop && s.temperature >= settings.HotCelsius+cappedMarginCelsius)
	}
	return badIf(s.drop() >= settings.MinDrop-1e-6)
}

func describeThrottling(c *check, s *clockSample) event.Finding {
	f := event.Finding{Signal: event.GPUSMClock, Value: s.clock, Usual: s.reference, Waste: s.drop()}
	state, reason := "is thermally throttled", "The GPU gives heat as the reason"
	switch f.Variant = "thermal"; {
	case s.bits&event.ThrottlePowerBrake != 0:
		f.Variant, state, reason = "power_brake", "is held back by the power brake", "The chassis has asserted the hardware power brake"
	case s.bits&troubleBits == event.ThrottleHardwareSlowdown:
		f.Variant, state, reason = "hardware_slowdown", "is throttled by a hardware slowdown", "The GPU reports a hardware slowdown"
	case s.bits&troubleBits == 0:
		reason = "The source gives no reason, but heat is the probable one"
	}
	f.Headline = c.subject("GPU") + " " + state
	switch {
	case f.Waste > 0:
		f.Summary = fmt.Sprintf("The SM clock is %.0f MHz, %.0f%% under %s %.0f MHz. ", s.clock, 100*f.Waste, s.against, s.reference)
	case s.clock > 0:
		f.Summary = fmt.Sprintf("The SM clock is %.0f MHz. ", s.clock)
	default:
		f.Signal = event.GPUThrottleReasons
		f.Value, f.Usual = float64(s.bits), 0
	}
	if s.temperature > 0 {
		reason += fmt.Sprintf(", at %.0f °C", s.temperature)
	}
	f.Summary += reason + "."
	return f
}
