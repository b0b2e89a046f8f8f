package rule

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestARuleThatNoSensorCouldMeetIsRefused(t *testing.T) {
	for when, possible := range map[string]bool{
		"node_fan_rpm < 100 and node_inlet_temperature_celsius > 30":                           false,
		"node_temperature_celsius - node_inlet_temperature_celsius > 40":                       false,
		"not (node_fan_ok == 1 or mean(node_power_watts, 5) > 0)":                              false,
		"not (node_fan_ok == 1 and node_power_supply_ok == 1)":                                 true,
		"node_fan_ok == 0 or node_power_supply_ok == 0":                                        true,
		"node_raid_active_disks < node_raid_disks":                                             true,
		"rate(node_memory_pressure_seconds_total) > 0.5 and node_memory_available_ratio < 0.1": true,
	} {
		if err := (Rule{Rule: event.Rule{Name: "a", When: when}}).Validate(); (err == nil) != possible {
			t.Errorf("%s: %v", when, err)
		}
	}
}

func TestARuleCannotBeCalledAll(t *testing.T) {
	if (List{{Rule: event.Rule{Name: event.AllKinds, When: "loss > 1"}}}).Check(nil) == nil {
		t.Error("muting it would mute every kind")
	}
}
