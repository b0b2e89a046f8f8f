// Package node has the kinds that concern a node as a whole: its hardware, and whether it is still heard from.
package node

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// Hardware is node_hardware: a fan, a power supply, the inlet air, RAM or a RAID array is in trouble.
type Hardware struct {
	detect.Switch `yaml:",inline"`
	// InletCelsius is the inlet temperature that is too hot.
	InletCelsius float64 `yaml:"inlet_celsius"`
	// RAMErrorsPerMinute is the rate of corrected RAM errors that marks a failing module.
	RAMErrorsPerMinute float64 `yaml:"ram_errors_per_minute"`
}

// SetDefaults implements detect.Definition.
func (s *Hardware) SetDefaults() { s.InletCelsius, s.RAMErrorsPerMinute = 35, 5 }

// Validate checks the thresholds.
func (s *Hardware) Validate() error {
	return cmp.Or(detect.MoreThan("inlet_celsius", s.InletCelsius, 0), detect.MoreThan("ram_errors_per_minute", s.RAMErrorsPerMinute, 0))
}

// Kind implements detect.Definition.
func (s *Hardware) Kind() (kind.Spec, []detect.Maker) {
	return kind.Spec{
		Name: "node_hardware", Words: hardwareWords, Groups: []*kind.Group{{Places: kind.SameNode, Within: 2 * time.Minute}},
		Explains: []kind.Link{
			{Effects: kind.Effects(event.SlowGPU), When: coolingOrPower},
			{Effects: kind.Effects(event.Crashed), When: kind.Both(kind.Acute, kind.CrashOf(event.ClassNodeFailure, event.ClassSignal)), Tier: kind.Indirect},
		},
	}, []detect.Maker{detect.On(detect.Sensors, func(d *sensor) { d.settings = s })}
}

func coolingOrPower(cause, _ *event.Finding) bool {
	return !slices.Contains([]event.Signal{event.NodeRAMCorrected, event.NodeRAMUncorrected, event.NodeRAIDActiveDisks}, cause.Signal)
}

func hardwareWords(f *event.Finding) kind.Words {
	part := func(noun, predicate, summary string, args ...any) kind.Words {
		return kind.Words{Subject: noun + " " + f.Device, Predicate: predicate, Summary: fmt.Sprintf(summary, args...)}
	}
	switch f.Signal {
	case event.NodeFanOK:
		return part("Fan", "has failed", "The management controller reports the fan as failed.")
	case event.NodeFanSpeed:
		return part("Fan", "has stopped", "The fan stands still, and was turning at %.0f rpm.", f.Usual)
	case event.NodePowerSupplyOK:
		return part("Power supply", "has failed", "The management controller reports the supply as failed or without input.")
	case event.NodeRAIDActiveDisks:
		return part("RAID array", "is degraded", "%.0f of its %.0f disks are working.", f.Value, f.Usual)
	case event.NodeRAMUncorrected:
		return part("RAM", "has an uncorrectable error", "The count rose from %.0f to %.0f.", f.Usual, f.Value)
	case event.NodeRAMCorrected:
		return part("RAM", "is gathering errors", "It corrects %.0f errors a minute, where healthy memory has almost none.", f.Facts.Number("per_minute"))
	}
	return kind.Words{
		Subject: "The inlet air", Predicate: "is too hot",
		Summary: fmt.Sprintf("%s reads %.0f °C, where the limit is %.0f °C.", f.Device, f.Value, f.Facts.Number("limit")),
	}
}

// inletMarginCelsius is how far the inlet must cool before its finding can end.
const inletMarginCelsius = 2

// sensor is a fan, a power supply, a thermometer, a memory controller or a RAID array.
type sensor struct {
	settings *Hardware
	// Speed is a fan's last speed above zero. HasStatus is set for one that reports its own health.
	Speed       float32       `cbor:"speed,omitzero"`
	Disks       float32       `cbor:"disks,omitzero"`
	HasStatus   bool          `cbor:"has_status,omitzero"`
	Corrected   stats.Counter `cbor:"corrected,omitzero"`
	Uncorrected stats.Counter `cbor:"uncorrected,omitzero"`
}

func (s *sensor) Observe(c *detect.Check) {
	if disks, ok := c.Event.Values.Get(event.NodeRAIDDisks); ok {
		s.Disks = float32(disks)
	}
	if _, ok := c.Event.Values.Get(event.NodeFanOK); ok {
		s.HasStatus = true
	}
	for _, v := range c.Event.Values {
		s.judge(c, v)
	}
}

func (s *sensor) judge(c *detect.Check, v event.Value) {
	need, severity, limit, perMinute := detect.Sustained(0), event.Warning, 0.0, 0.0
	part := func(variant string, bad bool, usual float64) {
		c.Judge(variant, detect.BadIf(bad), c.AtOnce(), need, func() event.Finding {
			return event.Finding{
				Severity: severity, Variant: variant, Signal: v.Signal, Value: v.Number, Usual: usual,
				Facts: event.Facts{"limit": limit, "per_minute": perMinute},
			}
		})
	}
	switch v.Signal {
	case event.NodeFanOK:
		part("fan", v.Number == 0, 1)
	case event.NodeFanSpeed:
		s.Speed = cmp.Or(float32(v.Number), s.Speed)
		if !s.HasStatus && s.Speed > 0 {
			part("fan", v.Number == 0, float64(s.Speed))
		}
	case event.NodePowerSupplyOK:
		part("power_supply", v.Number == 0, 1)
	case event.NodeInletTemperature:
		limit = s.settings.InletCelsius
		part("inlet", v.Number >= limit || v.Number > limit-inletMarginCelsius && c.IsOpen("inlet"), 0)
	case event.NodeRAIDActiveDisks:
		part("raid", v.Number < float64(s.Disks), float64(s.Disks))
	case event.NodeRAMUncorrected:
		if growth, known := s.Uncorrected.Read(v.Signal, v.Number, c.Reading()); known {
			need, severity = detect.Proof{}, event.Critical
			part("ram_uncorrected", growth > 0, v.Number-growth)
		}
	case event.NodeRAMCorrected:
		if _, known := s.Corrected.Read(v.Signal, v.Number, c.Reading()); known && s.Corrected.Ready() {
			rate, _ := s.Corrected.Take()
			perMinute = 60 * rate
			part("ram_corrected", perMinute >= s.settings.RAMErrorsPerMinute, 0)
		}
	}
}
