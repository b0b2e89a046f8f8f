package gpu

import (
	"cmp"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// heat says how near a GPU is to the temperature at which it lowers its clock.
type heat uint8

const (
	cool heat = iota
	// pinned is a GPU that gives no limit, is warm, and has not cooled since it last ran well.
	pinned
	hot
	hotter
	// atLimit is so hot that no clock can be taken for the GPU's usual one.
	atLimit
)

const (
	// nearCelsius is how far under its stated limit a card has been seen to throttle, and the step from one heat to the next.
	nearCelsius = 3
	// pinnedCelsius is the coolest core that is held back, as when the memory or a hot spot sets the limit.
	pinnedCelsius = 77
	// These stand in for what a card does not report.
	desktopTargetCelsius, laptopTargetCelsius, amdLimitCelsius = 84, 87, 100
)

// limits are the temperatures that a card gives for itself. Zero is unknown.
type limits struct {
	Operating float32 `cbor:"operating,omitzero"`
	Slowdown  float32 `cbor:"slowdown,omitzero"`
	Target    float32 `cbor:"target,omitzero"`
	Memory    float32 `cbor:"memory,omitzero"`
}

// thermometer is a GPU's temperatures, and what they are held against.
type thermometer struct {
	Limits limits      `cbor:"limits,omitzero"`
	Memory stats.Gauge `cbor:"memory,omitzero"`
	Margin stats.Gauge `cbor:"margin,omitzero"`
	// Settled follows the core's temperature over the last minute in which the GPU ran well.
	Settled stats.Gauge `cbor:"settled,omitzero"`
}

func (m *thermometer) read(v event.Value, at stats.Instant) {
	switch v.Signal {
	case event.GPUMaxTemperature:
		m.Limits.Operating = float32(v.Number)
	case event.GPUSlowdownTemperature:
		m.Limits.Slowdown = float32(v.Number)
	case event.GPUTargetTemperature:
		m.Limits.Target = float32(v.Number)
	case event.GPUMaxMemoryTemperature:
		m.Limits.Memory = float32(v.Number)
	case event.GPUMemoryTemperature:
		m.Memory.Set(v.Number, at)
	case event.GPUTemperatureMargin:
		m.Margin.Set(v.Number, at)
	}
}

// settle takes the temperature of a sample in which the GPU ran well.
func (m *thermometer) settle(celsius float64, at stats.Instant) {
	elapsed := at.Since(stats.Instant(m.Settled.Second-1) * stats.Instant(time.Second))
	if before := float64(m.Settled.Value); m.Settled.Second != 0 && elapsed < time.Minute {
		celsius = before + (celsius-before)*max(elapsed, 0).Minutes()
	}
	m.Settled.Set(celsius, at)
}

// limit is where the card says that it lowers its clock, or zero.
func (m *thermometer) limit(c *detect.Check, celsius float64) float64 {
	// A script may write 0 for a margin that it cannot read.
	const lowestLimit = 70
	if margin, ok := m.Margin.Get(c.Reading()); ok && celsius+margin >= lowestLimit {
		return celsius + margin
	}
	// The driver steps in a few degrees before the hardware does.
	return float64(cmp.Or(m.Limits.Operating, max(m.Limits.Slowdown-nearCelsius, 0)))
}

// heat places a sample's temperature by the card's own limits, or else by hotCelsius.
func (t *throttle) heat(c *detect.Check, s *clockSample) heat {
	m := &t.Thermometer
	if memory, ok := m.Memory.Get(c.Reading()); ok && m.Limits.Memory > 0 && memory >= float64(m.Limits.Memory)-1 {
		return atLimit
	}
	limit := s.limit
	if limit == 0 && t.Design.is(amd) {
		limit = amdLimitCelsius
	}
	switch over := s.temperature - t.settings.HotCelsius; {
	case s.temperature == 0:
	case limit > 0 && s.temperature >= limit-1:
		return atLimit
	case limit > 0:
		if s.temperature >= min(limit, cmp.Or(float64(m.Limits.Target), limit))-nearCelsius {
			return hot
		}
	case over >= 0:
		return hot + heat(min(over/nearCelsius, 2))
	case s.temperature >= max(pinnedCelsius, float64(m.Settled.Value)-1.5):
		return pinned
	}
	return cool
}

// keepsTarget reports whether the GPU is a desktop card that is no hotter than it aims to be.
func (t *throttle) keepsTarget(s *clockSample) bool {
	target := float64(t.Thermometer.Limits.Target)
	switch {
	case target > 0:
	case t.Design.is(laptop):
		target = laptopTargetCelsius
	case t.Design.is(desktop):
		target = desktopTargetCelsius
	default:
		return false
	}
	return s.temperature <= target+nearCelsius && s.bits&hardwareBits == 0
}

// judgeByHeat decides without reason bits. The power cap lowers clocks too, but it holds the power up, where heat brings it down.
func (t *throttle) judgeByHeat(c *detect.Check, s *clockSample) detect.Verdict {
	t.widenReference(c, s)
	need, capped := t.neededDrop(s), t.capped(s)
	if s.reference == 0 {
		return t.judgeHotFromStart(c, s, need, capped)
	}
	// A heavier load draws more, and a card that is near its power limit has a lower clock for that alone.
	fell := s.power > 0 && s.power < 0.95*s.usualPower
	switch {
	case capped && (s.power > 1.1*s.usualPower || t.Design.is(desktop)), s.heat == pinned && (capped || !fell):
		return detect.Clear
	case capped || !fell && s.power > 0 && s.usualPower > 0 && (t.PowerLimit == 0 || s.heat == hot):
		return detect.BadIf(s.heat >= hotter && s.dropped(max(need, 2*t.settings.MinDrop)))
	}
	s.sagging = s.dropped(t.settings.MinDrop / 2)
	return detect.BadIf(s.dropped(need))
}

// judgeHotFromStart holds a GPU to its top clock, when neither it nor a peer has been seen to run well.
func (t *throttle) judgeHotFromStart(c *detect.Check, s *clockSample, need float64, capped bool) detect.Verdict {
	// slowestBoostMHz is under the boost clock of any card in use for computing.
	const slowestBoostMHz = 1300
	// Only a known limit rules out the power cap, under which a healthy card can be far below its top clock.
	uncapped := t.PowerLimit > 0 && s.power > 0 && !capped
	switch {
	case capped || s.heat < hot || s.heat < atLimit && !uncapped:
		return detect.Clear
	case s.heat < atLimit:
		need = max(need, boostShare)
	}
	if uncapped || !t.Design.is(desktop) {
		s.reference, s.against = t.topClock(), "top"
	}
	if t.MaxClock == 0 && uncapped {
		for peer := range t.sameModel(c) {
			s.reference = max(s.reference, peer.topClock())
		}
	}
	if s.reference == 0 || t.MaxClock == 0 && s.reference < slowestBoostMHz {
		s.reference, s.against = slowestBoostMHz, "healthy"
	}
	return detect.BadIf(s.dropped(need))
}
