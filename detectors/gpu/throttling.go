package gpu

import (
	"cmp"
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Throttling is gpu_throttling: a busy GPU whose clock is held down by heat or by the hardware.
type Throttling struct {
	detect.Switch `yaml:",inline"`
	// MinDrop is the share by which a busy GPU's clock must fall.
	MinDrop float64 `yaml:"min_drop"`
	// HotCelsius is where a drop counts as thermal when the source gives no reason bits.
	HotCelsius float64 `yaml:"hot_celsius"`
	// Sustain is how long the drop must last.
	Sustain time.Duration `yaml:"sustain"`
}

// SetDefaults implements detect.Definition.
func (s *Throttling) SetDefaults() { s.MinDrop, s.HotCelsius, s.Sustain = 0.1, 82, 30*time.Second }

// Validate checks the thresholds.
func (s *Throttling) Validate() error {
	return cmp.Or(detect.Share("min_drop", s.MinDrop), detect.MoreThan("hot_celsius", s.HotCelsius, 0))
}

// Kind implements detect.Definition.
func (s *Throttling) Kind() (kind.Spec, []detect.Maker) {
	return kind.Spec{
		Name: "gpu_throttling", Effect: event.SlowGPU, Words: throttlingWords,
		Explains: []kind.Link{{Effects: kind.Effects(event.SlowSteps, event.SlowRank)}},
		Groups:   []*kind.Group{{Places: kind.SameJobAndNode, Within: 2 * time.Minute}, {Places: kind.SameNode, Within: 2 * time.Minute, Least: 3}},
		Charts: func(f *event.Finding) []event.Signal {
			if f.Variant == "thermal" {
				return []event.Signal{event.GPUSMClock, event.GPUTemperature}
			}
			return []event.Signal{event.GPUSMClock, event.GPUPower}
		},
	}, []detect.Maker{detect.On(detect.GPUs, func(d *throttle) { d.settings = s })}
}

func throttlingWords(f *event.Finding) kind.Words {
	state, reason, clock := "is thermally throttled", "The GPU gives heat as the reason", ""
	switch reasonOf(f.Facts.Int("reasons")) {
	case "power_brake":
		state, reason = "is held back by the power brake", "The chassis has asserted the hardware power brake"
	case "hardware_slowdown":
		state, reason = "is throttled by a hardware slowdown", "The GPU reports a hardware slowdown"
	case "":
		reason = "The source gives no reason, but heat is the probable one"
	}
	if f.Waste > 0 {
		against := map[string]string{"own": "its usual", "peers": "its peers'", "top": "its top", "healthy": "a healthy GPU's"}[f.Facts.Text("against")]
		clock = fmt.Sprintf("The SM clock is %.0f MHz, %.0f%% under %s %.0f MHz.", f.Value, 100*f.Waste, against, f.Usual)
	} else if f.Signal == event.GPUSMClock {
		clock = fmt.Sprintf("The SM clock is %.0f MHz.", f.Value)
	}
	celsius := f.Facts.Number("celsius")
	return kind.Words{Subject: "GPU " + f.Device, Predicate: state, Summary: words.Sentences(clock, reason+words.If(celsius > 0, ", at %.0f °C", celsius)+".")}
}

const (
	thermalBits  = event.ThrottleSoftwareThermal | event.ThrottleHardwareThermal
	hardwareBits = event.ThrottleHardwareSlowdown | event.ThrottleHardwareThermal | event.ThrottlePowerBrake
	troubleBits  = thermalBits | hardwareBits

	busyActivity = 0.5
	// A GPU that runs at its power limit must be this much hotter before heat is blamed for its clock.
	cappedMarginCelsius = 3
	// This far over HotCelsius, a GPU with no usual clock is compared with its top clock, or else with slowestBoostMHz.
	scorchingMarginCelsius = 6
	slowestBoostMHz        = 1300
)

// reasonOf names the trouble that a GPU's reason bits show, if any.
func reasonOf(bits int) string {
	switch {
	case bits&event.ThrottlePowerBrake != 0:
		return "power_brake"
	case bits&troubleBits == event.ThrottleHardwareSlowdown:
		return "hardware_slowdown"
	case bits&troubleBits != 0:
		return "thermal"
	}
	return ""
}

// throttle is a GPU's latest readings, and what its clock is compared with.
type throttle struct {
	settings *Throttling
	// Activity is utilisation, or the nearest signal to it that the sources give.
	Activity    stats.Gauge    `cbor:"activity,omitzero"`
	Temperature stats.Gauge    `cbor:"temperature,omitzero"`
	Power       stats.Gauge    `cbor:"power,omitzero"`
	Clock       stats.Gauge    `cbor:"clock,omitzero"`
	Reasons     stats.Gauge    `cbor:"reasons,omitzero"`
	PowerLimit  float32        `cbor:"power_limit,omitzero"`
	MaxClock    float32        `cbor:"max_clock,omitzero"`
	UsualClock  stats.Baseline `cbor:"usual_clock,omitzero"`
	UsualPower  stats.Baseline `cbor:"usual_power,omitzero"`
	Violation   stats.Counter  `cbor:"violation,omitzero"`
	// Flagged is when the GPU last gave a reason that means trouble.
	Flagged stats.Instant `cbor:"flagged,omitzero"`
}

// clockSample is what one moment says about a GPU's clock.
type clockSample struct {
	clock, reference, temperature float64
	// against says whose clock the reference is, and peersPower is the usual draw of the peers that gave it.
	against        string
	peersPower     float64
	bits           int
	hasBits, isHot bool
}

func (s *clockSample) drop() float64 {
	if s.clock == 0 || s.reference == 0 {
		return 0
	}
	return max(1-s.clock/s.reference, 0)
}

func (s *clockSample) finding() event.Finding {
	f := event.Finding{
		Variant: cmp.Or(reasonOf(s.bits), "thermal"), Signal: event.GPUSMClock, Value: s.clock, Usual: s.reference, Waste: s.drop(),
		Facts: event.Facts{"against": s.against, "reasons": s.bits, "celsius": s.temperature},
	}
	if s.clock == 0 {
		f.Signal, f.Value, f.Usual = event.GPUThrottleReasons, float64(s.bits), 0
	}
	return f
}

// read keeps the event's gauges, and reports whether the clock and the reasons are among them.
func (t *throttle) read(c *detect.Check) (newClock, newBits bool) {
	activity, hasUtilization := -1.0, false
	for _, v := range c.Event.Values {
		switch v.Signal {
		case event.GPUUtilization:
			activity, hasUtilization = v.Number, true
		case event.GPUSMActive, event.GPUSMOccupancy:
			// These signals stand in for utilisation, but read far lower on a GPU that is working well.
			if !hasUtilization {
				activity = max(activity, min(5*v.Number, 1))
			}
		case event.GPUTemperature:
			t.Temperature.Set(v.Number, c.At)
		case event.GPUPower:
			t.Power.Set(v.Number, c.At)
		case event.GPUSMClock:
			t.Clock.Set(v.Number, c.At)
			newClock = true
		case event.GPUThrottleReasons:
			t.Reasons.Set(v.Number, c.At)
			newBits = true
		case event.GPUPowerLimit:
			t.PowerLimit = float32(v.Number)
		case event.GPUMaxSMClock:
			t.MaxClock = float32(v.Number)
		}
	}
	if activity >= 0 {
		t.Activity.Set(activity, c.At)
	}
	return newClock, newBits
}

func (t *throttle) Observe(c *detect.Check) {
	newClock, newBits := t.read(c)
	if c.Repeat {
		return
	}
	if growth, known := c.ReadCounter(&t.Violation, event.GPUThermalViolation); known && growth > 0 {
		t.Flagged = c.At
	}
	if !newClock && !newBits {
		return
	}
	s := t.clockSample(c)
	activity, hasActivity := t.Activity.Get(c.Reading())
	busy := activity >= busyActivity || !hasActivity && s.bits&event.ThrottleIdle == 0
	troubled := s.bits&troubleBits != 0
	if troubled && s.hasBits {
		t.Flagged = c.At
		t.UsualClock.Hold(c.At)
	}
	if usual, ok := c.Usual(&t.UsualClock); ok {
		s.reference, s.against = usual, "own"
	}
	c.Usual(&t.UsualPower)

	v, need := t.verdict(c, &s, busy)
	switch a := c.Judge("", v, c.AtOnce(), detect.Sustained(need), s.finding); {
	case a == nil && v == detect.Clear && busy && newClock && !troubled:
		t.UsualClock.Learn(c.At, s.clock)
		if power, ok := t.Power.Get(c.Reading()); ok {
			t.UsualPower.Learn(c.At, power)
		}
	case a != nil && a.Finding != nil && v == detect.Bad && s.drop() >= a.Finding.Waste+t.settings.MinDrop:
		c.Change("", s.finding())
	}
}

func (t *throttle) clockSample(c *detect.Check) (s clockSample) {
	if clock, ok := t.Clock.Get(c.Reading()); ok {
		s.clock = clock
	}
	if temperature, ok := t.Temperature.Get(c.Reading()); ok {
		s.temperature, s.isHot = temperature, temperature >= t.settings.HotCelsius
	}
	if bits, ok := t.Reasons.Get(c.Reading()); ok {
		s.bits, s.hasBits = int(bits), true
	} else if t.Flagged != 0 && t.Violation.Known && c.At.Since(t.Flagged) < stats.StaleSpan {
		s.bits = event.ThrottleSoftwareThermal
	}
	return s
}

// verdict judges a sample, and says how long such samples must last to open a finding.
func (t *throttle) verdict(c *detect.Check, s *clockSample, busy bool) (detect.Verdict, time.Duration) {
	v, troubled, dropped := detect.Clear, s.bits&troubleBits != 0, s.drop() >= t.settings.MinDrop
	switch {
	case s.bits&event.ThrottlePowerBrake != 0:
		t.widenReference(c, s)
		return detect.Bad, t.settings.Sustain * 2 / 3
	case !busy && (troubled || s.isHot && !s.hasBits):
		v = detect.Unknown
	case !busy:
	case troubled:
		v = t.judgeWithReason(c, s)
	case s.hasBits:
		// The thermal bit flickers while the clock stays down.
		if c.At.Since(t.Flagged) < stats.StaleSpan && dropped {
			v = detect.Unknown
		}
	case s.isHot:
		v = t.judgeByHeat(c, s)
	case s.temperature == 0 && dropped:
		v = detect.Unknown
	}
	return v, t.settings.Sustain
}

// widenReference raises the reference to the usual clock of the GPU's peers, which shows up one that was always slow.
func (t *throttle) widenReference(c *detect.Check, s *clockSample) {
	var room, powerRoom [16]float64
	clocks, powers := room[:0], powerRoom[:0]
	for _, g := range c.Node.GPUs {
		peer := detect.StateOf[throttle](&g.Subject)
		alike := peer != t && g.Model == c.Device.Model && peer.MaxClock == t.MaxClock && peer.PowerLimit == t.PowerLimit
		if usual, ok := peer.UsualClock.Usual(); ok && alike && peer.UsualClock.Current(c.At) && len(clocks) < len(room) {
			power, _ := peer.UsualPower.Usual()
			clocks, powers = append(clocks, usual), append(powers, power)
		}
	}
	// GPUs that are not known to be of one model are compared only when several agree.
	if len(clocks) < 2 && c.Device.Model == "" && s.reference > 0 && s.bits&troubleBits == 0 {
		return
	}
	if peers := stats.Median(clocks); peers > s.reference {
		s.reference, s.against, s.peersPower = peers, "peers", stats.Median(powers)
	}
}

func (t *throttle) judgeWithReason(c *detect.Check, s *clockSample) detect.Verdict {
	t.widenReference(c, s)
	if s.reference == 0 && t.MaxClock > 0 {
		s.reference, s.against = float64(t.MaxClock), "top"
	}
	if s.clock == 0 || s.reference == 0 {
		// A hardware slowdown at least halves the clock. Heat counts unless the thermometer disagrees.
		return detect.BadIf(s.bits&hardwareBits != 0 || s.isHot || s.temperature == 0)
	}
	return detect.BadIf(s.drop() >= t.settings.MinDrop-1e-6)
}

// judgeByHeat decides without reason bits. The power cap lowers clocks too, but it holds the power up, where heat brings it down.
func (t *throttle) judgeByHeat(c *detect.Check, s *clockSample) detect.Verdict {
	t.widenReference(c, s)
	power, hasPower := t.Power.Get(c.Reading())
	usualPower, _ := t.UsualPower.Usual()
	ceiling := cmp.Or(float64(t.PowerLimit), max(usualPower, s.peersPower))
	if hasPower && ceiling > 0 && power >= 0.95*ceiling {
		return detect.BadIf(s.drop() >= 2*t.settings.MinDrop && s.temperature >= t.settings.HotCelsius+cappedMarginCelsius)
	}
	if s.reference == 0 && s.temperature >= t.settings.HotCelsius+scorchingMarginCelsius {
		s.reference, s.against = cmp.Or(0.9*float64(t.MaxClock), slowestBoostMHz), "healthy"
	}
	return detect.BadIf(s.drop() >= t.settings.MinDrop-1e-6)
}
