package detectors

import (
	"cmp"
	"fmt"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// NodeHardwareSettings are the thresholds of node_hardware.
type NodeHardwareSettings struct {
	// Disabled turns the detector off.
	Disabled bool `yaml:"disabled"`
	// InletCelsius is the inlet temperature that is too hot.
	InletCelsius float64 `yaml:"inlet_celsius"`
	// RAMErrorsPerMinute is the rate of corrected RAM errors that marks a failing module.
	RAMErrorsPerMinute float64 `yaml:"ram_errors_per_minute"`
}

// Validate checks the thresholds.
func (s NodeHardwareSettings) Validate() error {
	return cmp.Or(moreThan("inlet_celsius", s.InletCelsius, 0), moreThan("ram_errors_per_minute", s.RAMErrorsPerMinute, 0))
}

// sensor is a fan, a power supply, a thermometer, a memory controller or a RAID array.
type sensor struct {
	Device device
	// Speed is a fan's last speed above zero. HasStatus is set for one that reports its own health.
	Speed, Disks           float32
	HasStatus              bool
	Corrected, Uncorrected counter
}

func (s *sensor) base() *device { return &s.Device }

// inletMarginCelsius is how far the inlet must cool before its finding can end.
const inletMarginCelsius = 2

func (s *sensor) observe(c *check) bool {
	s.Device.identify(c)
	if !s.Device.admit(c) {
		return false
	}
	if c.settings.NodeHardware.Disabled {
		return true
	}
	if disks, ok := c.event.Values.Get(event.NodeRAIDDisks); ok {
		s.Disks = float32(disks)
	}
	if _, ok := c.event.Values.Get(event.NodeFanOK); ok {
		s.HasStatus = true
	}
	for _, v := range c.event.Values {
		s.judge(c, v)
	}
	return true
}

func (s *sensor) judge(c *check, v event.Value) {
	settings, need := &c.settings.NodeHardware, proof{samples: 2}
	part := func(variant string, bad bool, usual float64, describe func() (headline, summary string)) {
		c.judge(event.NodeHardware, variant, badIf(bad), c.atOnce(), need, func() event.Finding {
			f := event.Finding{Variant: variant, Signal: v.Signal, Value: v.Number, Usual: usual}
			if f.Headline, f.Summary = describe(); v.Signal == event.NodeRAMUncorrected {
				f.Severity = event.Critical
			}
			return f
		})
	}
	switch v.Signal {
	case event.NodeFanOK:
		part("fan", v.Number == 0, 1, func() (string, string) {
			return c.subject("Fan") + " has failed", "The management controller reports the fan as failed."
		})
	case event.NodeFanSpeed:
		if v.Number > 0 {
			s.Speed = float32(v.Number)
		}
		if !s.HasStatus && s.Speed > 0 {
			part("fan", v.Number == 0, float64(s.Speed), func() (string, string) {
				return c.subject("Fan") + " has stopped", fmt.Sprintf("The fan stands still, and was turning at %.0f rpm.", s.Speed)
			})
		}
	case event.NodePowerSupplyOK:
		part("power_supply", v.Number == 0, 1, func() (string, string) {
			return c.subject("Power supply") + " has failed", "The management controller reports the supply as failed or without input."
		})
	case event.NodeInletTemperature:
		hot := v.Number >= settings.InletCelsius || v.Number > settings.InletCelsius-inletMarginCelsius && c.isOpen(event.NodeHardware, "inlet")
		part("inlet", hot, 0, func() (string, string) {
			return "The inlet air" + c.where() + " is too hot", fmt.Sprintf("%s reads %.0f °C, where the limit is %.0f °C.", s.Device.Name, v.Number, settings.InletCelsius)
		})
	case event.NodeRAIDActiveDisks:
		part("raid", v.Number < float64(s.Disks), float64(s.Disks), func() (string, string) {
			return c.subject("RAID array") + " is degraded", fmt.Sprintf("%.0f of its %.0f disks are working.", v.Number, s.Disks)
		})
	case event.NodeRAMUncorrected:
		if growth, known := s.Uncorrected.read(v.Signal, v.Number, c.reading()); known {
			need = proof{}
			part("ram_uncorrected", growth > 0, v.Number-growth, func() (string, string) {
				return c.subject("RAM") + " has an uncorrectable error", fmt.Sprintf("The count rose from %.0f to %.0f.", v.Number-growth, v.Number)
			})
		}
	case event.NodeRAMCorrected:
		if _, known := s.Corrected.read(v.Signal, v.Number, c.reading()); known && s.Corrected.ripe() {
			rate, _ := s.Corrected.take()
			part("ram_corrected", 60*rate >= settings.RAMErrorsPerMinute, 0, func() (string, string) {
				return c.subject("RAM") + " is gathering errors", fmt.Sprintf("It corrects %.0f errors a minute, where healthy memory has almost none.", 60*rate)
			})
		}
	}
}
