package engine

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/rule"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// BenchmarkRules gives the engine's CPU time for one GPU's sample, with rules that all read it and that it meets none of.
func BenchmarkRules(b *testing.B) {
	conditions := []string{
		hotHBM, "gpu_temperature_celsius > 85", "gpu_power_watts > 0.99 * gpu_power_limit_watts", "bitand(gpu_throttle_reasons, 8) != 0",
		"gpu_sm_clock_mhz < 1000 and gpu_utilization_ratio > 0.9", "gpu_memory_temperature_celsius - gpu_temperature_celsius > 25",
		"gpu_pcie_link_width < 16", "mean(gpu_power_watts, 10) < 100", "rate(gpu_pcie_replays_total) > 1", `increase(gpu_ecc_corrected_total, "1h") > 100`,
	}
	values := event.Values{
		{Signal: event.GPUMemoryTemperature, Number: 70}, {Signal: event.GPUTemperature, Number: 60}, {Signal: event.GPUPower, Number: 600},
		{Signal: event.GPUPowerLimit, Number: 700}, {Signal: event.GPUThrottleReasons}, {Signal: event.GPUSMClock, Number: 1980},
		{Signal: event.GPUUtilization, Number: 0.98}, {Signal: event.GPUPCIeWidth, Number: 16}, {Signal: event.GPUPCIeReplays}, {Signal: event.GPUECCCorrected},
	}
	cpu := func() time.Duration {
		var used syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used)
		return time.Duration(used.Utime.Nano() + used.Stime.Nano())
	}
	for _, count := range []int{0, 10, 100} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			rules := make([]rule.Rule, count)
			for i := range rules {
				rules[i].Name, rules[i].When = event.Kind(fmt.Sprint("rule", i)), conditions[i%len(conditions)]
			}
			e, events := New(withRules(b, rules...)), make([]event.Event, 1000)
			for i := range events {
				events[i] = event.Event{Type: event.TypeDevice, Source: "gpu", Node: fmt.Sprint("n", i/8), Device: fmt.Sprint(i % 8), Values: values}
			}
			polls, began := 0, cpu()
			for ; b.Loop(); polls++ {
				for i := range events {
					events[i].Time = at(10 * polls)
				}
				e.Apply(events)
			}
			b.ReportMetric(float64(cpu()-began)/float64(polls*len(events)), "cpu-ns/sample")
		})
	}
}
