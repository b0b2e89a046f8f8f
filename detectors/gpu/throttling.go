package gpu

import (
	"cmp"
	"fmt"
	"iter"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Throttling is gpu_throttling: a busy GPU whose clock is held down by heat, by the hardware, or by a power limit far under its peers'.
type Throttling struct {
	detect.Switch `yaml:",inline"`
	// MinDrop is the share by which a busy GPU's clock must fall.
	MinDrop float64 `yaml:"min_drop"`
	// HotCelsius is where a drop counts as thermal when the source gives neither reason bits nor the card's own limit.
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
	if f.Variant == powerLimited {
		return powerLimitWords(f)
	}
	state, reason := "is thermally throttled", "The GPU gives heat as the reason"
	switch reasonOf(f.Facts.Int("reasons")) {
	case "power_brake":
		state, reason = "is held back by the power brake", "The chassis has asserted the hardware power brake"
	case "hardware_slowdown":
		state, reason = "is throttled by a hardware slowdown", "The GPU reports a hardware slowdown"
	case "":
		reason = "The source gives no reason, but heat is the probable one"
	}
	celsius, limit := f.Facts.Number("celsius"), f.Facts.Number("limit")
	reason += words.If(celsius > 0, ", at %.0f °C", celsius) + words.If(celsius > 0 && limit > 0, " against its limit of %.0f °C", limit)
	return kind.Words{Subject: "GPU " + f.Device, Predicate: state, Summary: words.Sentences(clockWords(f), reason+".")}
}

func clockWords(f *event.Finding) string {
	if f.Waste > 0 {
		against := map[string]string{"own": "its usual", "peers": "its peers'", "top": "its top", "healthy": "a healthy GPU's"}[f.Facts.Text("against")]
		return fmt.Sprintf("The SM clock is %.0f MHz, %.0f%% under %s %.0f MHz.", f.Value, 100*f.Waste, against, f.Usual)
	}
	return words.If(f.Signal == event.GPUSMClock, "The SM clock is %.0f MHz.", f.Value)
}

const (
	thermalBits  = event.ThrottleSoftwareThermal | event.ThrottleHardwareThermal
	hardwareBits = event.ThrottleHardwareSlowdown | event.ThrottleHardwareThermal | event.ThrottlePowerBrake
	troubleBits  = thermalBits | hardwareBits

	// severeDrop is the loss of clock that is critical.
	severeDrop = 0.5
	// boostShare is how much of its cold clock a healthy desktop card may give up.
	boostShare = 0.25
	// pinnedSustain gives a card whose clock was lowered on purpose the time to cool.
	pinnedSustain = 2 * time.Minute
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
	// Flagged is when the GPU last gave a reason that means trouble, and Deeper since when its loss has been worse than was told.
	Flagged stats.Instant `cbor:"flagged,omitzero"`
	Deeper  stats.Instant `cbor:"deeper,omitzero"`
	// Fastest is the highest clock seen.
	Fastest     float32     `cbor:"fastest,omitzero"`
	Design      design      `cbor:"design,omitzero"`
	Thermometer thermometer `cbor:"thermometer,omitzero"`
}

// clockSample is what one moment says about a GPU's clock. A zero reading is unknown.
type clockSample struct {
	clock, power, temperature, limit float64
	// reference is the clock to expect, against says whose that is, and usualPower is the draw that goes with it.
	reference, usualPower float64
	against               string
	heat                  heat
	bits                  int
	hasBits               bool
	// sagging marks a clock that heat seems to be lowering, if not yet by enough.
	sagging bool
}

func (s *clockSample) drop() float64 {
	if s.clock == 0 || s.reference == 0 {
		return 0
	}
	return max(1-s.clock/s.reference, 0)
}

func (s *clockSample) dropped(share float64) bool { return s.drop() >= share-1e-6 }

func (s *clockSample) finding(severe bool) event.Finding {
	f := event.Finding{
		Variant: cmp.Or(reasonOf(s.bits), "thermal"), Signal: event.GPUSMClock, Value: s.clock, Usual: s.reference, Waste: s.drop(),
		Facts: event.Facts{"against": s.against, "reasons": s.bits, "celsius": s.temperature, "limit": s.limit},
	}
	if severe {
		f.Severity = event.Critical
	}
	if s.clock == 0 {
		f.Signal, f.Value, f.Usual = event.GPUThrottleReasons, float64(s.bits), 0
	}
	return f
}

// read keeps the event's gauges, and reports which are among them.
func (t *throttle) read(c *detect.Check) (newClock, newBits, newPower bool) {
	t.Design.learn(c)
	for _, v := range c.Event.Values {
		switch v.Signal {
		case event.GPUTemperature:
			t.Temperature.Set(v.Number, c.At)
		case event.GPUPower:
			t.Power.Set(v.Number, c.At)
			newPower = true
		case event.GPUSMClock:
			t.Clock.Set(v.Number, c.At)
			t.Fastest, newClock = max(t.Fastest, float32(v.Number)), true
		case event.GPUThrottleReasons:
			t.Reasons.Set(v.Number, c.At)
			newBits = true
		case event.GPUPowerLimit:
			t.PowerLimit = float32(v.Number)
		case event.GPUMemoryClock:
			t.Design.guess(v.Number, float64(t.Fastest))
		case event.GPUMaxSMClock:
			t.MaxClock = float32(v.Number)
		default:
			t.Thermometer.read(v, c.At)
		}
	}
	if activity, ok := activityOf(c.Event); ok {
		t.Activity.Set(activity, c.At)
	}
	return newClock, newBits, newPower
}

func (t *throttle) Observe(c *detect.Check) {
	if c.Replaced {
		*t = throttle{settings: t.settings}
	}
	newClock, newBits, newPower := t.read(c)
	if c.Repeat {
		return
	}
	if growth, known := c.ReadCounter(&t.Violation, event.GPUThermalViolation); known && growth > 0 {
		t.Flagged = c.At
	}
	if !newClock && !newBits && (!newPower || t.Fastest > 0) {
		return
	}
	s := t.clockSample(c)
	activity, hasActivity := t.Activity.Get(c.Reading())
	busy := activity >= busyActivity || !hasActivity && s.bits&event.ThrottleIdle == 0
	troubled := s.bits&troubleBits != 0
	if troubled && s.hasBits {
		t.Flagged = c.At
	}
	// At its limit, a card that gives no reasons may be throttled already.
	doubtful := troubled || s.heat == atLimit && !s.hasBits
	if doubtful || c.Alarm(powerLimited) != nil {
		t.hold(c)
	}
	if usual, ok := c.Usual(&t.UsualClock); ok {
		s.reference, s.against = usual, "own"
	}
	if usual, ok := c.Usual(&t.UsualPower); ok {
		s.usualPower = usual
	}
	if t.judgePowerLimit(c, s, busy) && !troubled {
		c.Ease("", c.AtOnce())
	} else if (newClock || newBits) && t.judge(c, &s, busy) && busy && newClock && !doubtful {
		t.learn(c, &s)
	}
}

// judge follows the finding on heat and the hardware, and reports whether there is no sign of either.
func (t *throttle) judge(c *detect.Check, s *clockSample, busy bool) (well bool) {
	v, need := t.verdict(c, s, busy)
	if v == detect.Clear && s.sagging && c.IsOpen("") {
		v = detect.Unknown
	}
	// The next depth that is news must last too, so that one deep sample wakes nobody.
	open, deeper := c.Finding(""), severeDrop
	wasSevere := open != nil && open.Severity == event.Critical
	if open != nil && (wasSevere || open.Waste+t.settings.MinDrop < deeper) {
		deeper = open.Waste + t.settings.MinDrop
	}
	if t.Deeper = cmp.Or(t.Deeper, c.At); v != detect.Bad || !s.dropped(deeper) {
		t.Deeper = 0
	}
	lasted := t.Deeper != 0 && c.At.Since(t.Deeper) >= t.settings.Sustain*3/5
	describe := func() event.Finding { return s.finding(wasSevere || lasted && s.dropped(severeDrop)) }
	a := c.Judge("", v, c.AtOnce(), detect.Sustained(need), describe)
	if open != nil && lasted {
		c.Change("", describe())
		t.Deeper = 0
	}
	return a == nil && v == detect.Clear
}

func (t *throttle) learn(c *detect.Check, s *clockSample) {
	if s.sagging {
		t.hold(c) // A slow decline must not become the usual.
		return
	}
	t.UsualClock.Learn(c.At, s.clock)
	if s.power > 0 {
		t.UsualPower.Learn(c.At, s.power)
	}
	if s.temperature > 0 && !s.dropped(t.settings.MinDrop/2) {
		t.Thermometer.settle(s.temperature, c.At)
	}
}

func (t *throttle) hold(c *detect.Check) {
	t.UsualClock.Hold(c.At)
	t.UsualPower.Hold(c.At)
}

func (t *throttle) clockSample(c *detect.Check) (s clockSample) {
	if clock, ok := t.Clock.Get(c.Reading()); ok {
		s.clock = clock
	}
	if power, ok := t.Power.Get(c.Reading()); ok {
		s.power = power
	}
	if temperature, ok := t.Temperature.Get(c.Reading()); ok {
		s.temperature, s.limit = temperature, t.Thermometer.limit(c, temperature)
	}
	s.heat = t.heat(c, &s)
	if bits, ok := t.Reasons.Get(c.Reading()); ok {
		s.bits, s.hasBits = int(bits), true
	} else if t.Flagged != 0 && t.Violation.Known && c.At.Since(t.Flagged) < stats.StaleSpan {
		s.bits = event.ThrottleSoftwareThermal
	}
	return s
}

// verdict judges a sample, and says how long such samples must last to open a finding.
func (t *throttle) verdict(c *detect.Check, s *clockSample, busy bool) (detect.Verdict, time.Duration) {
	v, troubled, dropped := detect.Clear, s.bits&troubleBits != 0, s.dropped(t.settings.MinDrop)
	switch {
	case s.bits&event.ThrottlePowerBrake != 0:
		t.widenReference(c, s)
		return detect.Bad, t.settings.Sustain * 2 / 3
	case !busy && (troubled || s.heat >= hot && !s.hasBits):
		v = detect.Unknown
	case !busy:
	case troubled:
		v = t.judgeWithReason(c, s)
	case s.hasBits:
		// The thermal bit flickers while the clock stays down.
		if c.At.Since(t.Flagged) < stats.StaleSpan && dropped {
			v = detect.Unknown
		}
	case s.heat == pinned:
		return t.judgeByHeat(c, s), max(t.settings.Sustain, pinnedSustain)
	case s.heat >= hot:
		v = t.judgeByHeat(c, s)
	case s.temperature == 0 && dropped:
		v = detect.Unknown
	}
	return v, t.settings.Sustain
}

// sameModel goes through the node's other cards of this model that still report.
func (t *throttle) sameModel(c *detect.Check) iter.Seq[*throttle] {
	return func(yield func(*throttle) bool) {
		for _, g := range c.Node.GPUs {
			peer := detect.StateOf[throttle](&g.Subject)
			if peer != t && g.Model == c.Device.Model && peer.MaxClock == t.MaxClock && c.At.Since(g.LastSeen()) <= c.Gap && !yield(peer) {
				return
			}
		}
	}
}

// widenReference raises the reference to the usual clock of the GPU's peers, which shows up one that was always slow.
func (t *throttle) widenReference(c *detect.Check, s *clockSample) {
	var room, powerRoom [16]float64
	clocks, powers := room[:0], powerRoom[:0]
	for peer := range t.sameModel(c) {
		if usual, ok := peer.UsualClock.Usual(); ok && peer.PowerLimit == t.PowerLimit && peer.UsualClock.Current(c.At) && len(clocks) < len(room) {
			power, _ := peer.UsualPower.Usual()
			clocks, powers = append(clocks, usual), append(powers, power)
		}
	}
	// GPUs that are not known to be of one model are compared only when several agree.
	if len(clocks) < 2 && c.Device.Model == "" && s.reference > 0 && s.bits&troubleBits == 0 {
		return
	}
	if peers := stats.Median(clocks); peers > s.reference {
		s.reference, s.against, s.usualPower = peers, "peers", stats.Median(powers)
	}
}

// topClock is the most that the GPU can be expected to run at.
func (t *throttle) topClock() float64 {
	// A desktop card states a top clock that it never reaches.
	const reached = 0.85
	if t.Design.is(desktop) && t.MaxClock > 0 {
		return reached * float64(t.MaxClock)
	}
	return float64(cmp.Or(t.MaxClock, t.Fastest))
}

// neededDrop is the loss of clock that is a fault of this GPU.
func (t *throttle) neededDrop(s *clockSample) float64 {
	if t.keepsTarget(s) {
		return max(t.settings.MinDrop, boostShare)
	}
	return t.settings.MinDrop
}

func (t *throttle) judgeWithReason(c *detect.Check, s *clockSample) detect.Verdict {
	t.widenReference(c, s)
	if s.reference == 0 && (t.MaxClock > 0 || t.keepsTarget(s)) {
		s.reference, s.against = t.topClock(), "top"
	}
	if s.clock == 0 || s.reference == 0 {
		// A hardware slowdown at least halves the clock. Heat counts unless the thermometer disagrees.
		return detect.BadIf(s.bits&hardwareBits != 0 || !t.keepsTarget(s) && (s.heat > cool || s.temperature == 0))
	}
	return detect.BadIf(s.dropped(t.neededDrop(s)))
}
