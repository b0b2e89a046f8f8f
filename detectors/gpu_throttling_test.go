package detectors

import (
	"strconv"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// with adds signals and their numbers to a sample.
func with(e event.Event, pairs ...any) event.Event {
	e.Values = append(readings(pairs...), e.Values...)
	return e
}

// bitless is a busy GPU 1 of a source that gives no reasons.
func bitless(clock, celsius, watts int, pairs ...any) event.Event {
	return with(busyGPU("1", clock, celsius, watts, -1), pairs...)
}

func always(events ...event.Event) func(*rig) {
	return func(r *rig) {
		for _, e := range events {
			r.send(e)
		}
	}
}

func says(text string) func(event.Finding) bool {
	return func(f event.Finding) bool { return strings.Contains(f.Summary, text) }
}

const thermalOn1 = "gpu_throttling/thermal/1"

func TestThrottlingByTheCardsOwnLimit(t *testing.T) {
	falls := func(celsius int, pairs ...any) func(*rig) {
		return turning(bitless(1320, 65, 240, pairs...), bitless(1050, celsius, 170, pairs...))
	}
	runNodeCases(t, []nodeCase{
		{name: "slowdown temperature", want: thermalOn1, within: 30, poll: falls(79, event.GPUSlowdownTemperature, 82), verify: says("at 79 °C against its limit of 79 °C")},
		{name: "operating temperature", want: thermalOn1, within: 30, poll: falls(80, event.GPUMaxTemperature, 83, event.GPUSlowdownTemperature, 87)},
		{name: "far under its limit", poll: falls(84, event.GPUMaxTemperature, 93)},
		{name: "no margin left", want: thermalOn1, within: 30,
			poll: turning(bitless(1980, 60, 600, event.GPUTemperatureMargin, 16), bitless(1600, 75, 500, event.GPUTemperatureMargin, 1))},
		{name: "margin to spare", poll: falls(83, event.GPUTemperatureMargin, 9)},
		{name: "a script's zero for a margin", poll: falls(60, event.GPUTemperatureMargin, 0)},
		{name: "memory at its limit", want: thermalOn1, within: 30, tune: func(s *Settings) { s.GPUFault.Disabled = true },
			poll: turning(bitless(1320, 65, 240), bitless(1050, 70, 170, event.GPUMemoryTemperature, 85, event.GPUMaxMemoryTemperature, 85))},
		{name: "AMD runs hotter", poll: turning(ofModel("AMD Instinct MI300X", bitless(2100, 70, 700)), ofModel("AMD Instinct MI300X", bitless(1700, 90, 600)))},
		{name: "AMD at its limit", want: thermalOn1, within: 30,
			poll: turning(ofModel("AMD Instinct MI300X", bitless(2100, 70, 700)), ofModel("AMD Instinct MI300X", bitless(1700, 99, 600)))},
	})
}

func TestThrottlingByAPinnedTemperature(t *testing.T) {
	limit := []any{event.GPUPowerLimit, 300}
	well := bitless(1550, 78, 297, limit...)
	runNodeCases(t, []nodeCase{
		{name: "clock and power fall", want: thermalOn1, within: 120, poll: turning(well, bitless(1360, 80, 250, limit...))},
		{name: "a heavier load", poll: turning(bitless(1740, 70, 200, limit...), bitless(1500, 80, 270, limit...))},
		{name: "at the power cap", poll: turning(well, bitless(1300, 80, 299, limit...))},
		{name: "a locked clock cools the card", poll: turning(bitless(1550, 81, 297, limit...), bitless(1200, 78, 240, limit...))},
		{name: "a lighter load", poll: turning(well, bitless(1740, 78, 220, limit...))},
		{name: "a cool card", poll: turning(bitless(1550, 60, 297, limit...), bitless(1200, 60, 200, limit...))},
	})
	r := newRig(t, 10)
	r.run(2400, func(r *rig) { r.send(bitless(1550-r.now/8, 80, 297-r.now/40, limit...)) })
	if found := r.findings(); len(found) != 1 || found[0].Closed {
		t.Errorf("a slow decline gave %+v", found)
	}
}

func TestHotFromTheFirstSample(t *testing.T) {
	top, limit := []any{event.GPUMaxSMClock, 1980}, []any{event.GPUPowerLimit, 165}
	runNodeCases(t, []nodeCase{
		{name: "under 90% of the top clock", want: thermalOn1, within: 30, fromStart: true, poll: always(bitless(1770, 89, 500, top...)), verify: says("11% under its top 1980 MHz")},
		{name: "over 90% of the top clock", poll: always(bitless(1800, 89, 500, top...))},
		{name: "a jittering clock is not learnt", want: thermalOn1, within: 60, fromStart: true, only: []int{1, 10}, poll: func(r *rig) {
			r.send(bitless(either(r.now < 20, 1800, 1700), 89, 500, top...))
		}},
		{name: "equally hot peers", want: thermalOn1, within: 30, fromStart: true, verify: says("its top 1440 MHz"), poll: always(
			with(deviceEvent("2", event.GPUUtilization, 0.2, event.GPUSMClock, 1440, event.GPUTemperature, 89), limit...),
			with(busyGPU("0", 1200, 89, 164, -1), limit...), bitless(1200, 89, 125, limit...))},
		{name: "hot, and far under its top clock and its power limit", want: thermalOn1, within: 30, fromStart: true,
			poll: always(bitless(1200, 83, 400, event.GPUMaxSMClock, 1980, event.GPUPowerLimit, 700))},
		{name: "at its power cap", poll: always(bitless(1100, 89, 163, limit...))},
		{name: "a workstation card whose cap is unknown", poll: always(ofModel("NVIDIA RTX 6000 Ada Generation", bitless(1400, 88, 298, event.GPUMaxSMClock, 3105)))},
	})
}

func TestDesktopCardsSettle(t *testing.T) {
	geforce := func(clock, celsius, watts, reasons int) event.Event {
		return ofModel("NVIDIA GeForce RTX 2080 Ti", busyGPU("1", clock, celsius, watts, reasons))
	}
	runNodeCases(t, []nodeCase{
		{name: "at its target", poll: turning(geforce(1905, 55, 245, -1), geforce(1650, 84, 205, -1))},
		{name: "at its target with the thermal bit", poll: turning(geforce(1905, 55, 245, 0), geforce(1650, 84, 205, 0x20))},
		{name: "at its target from the start", poll: always(geforce(1650, 84, 205, 0x20))},
		{name: "at a target that it states", poll: turning(bitless(1905, 55, 245), bitless(1650, 88, 205, event.GPUTargetTemperature, 88))},
		{name: "with no name", poll: turning(bitless(1905, 55, 245, event.GPUMemoryClock, 9501), bitless(1650, 84, 205, event.GPUMemoryClock, 9501))},
		{name: "with no name, and a server's memory", want: thermalOn1, within: 30,
			poll: turning(bitless(1905, 55, 245, event.GPUMemoryClock, 2619), bitless(1650, 84, 205, event.GPUMemoryClock, 2619))},
		{name: "far under its boost", want: thermalOn1, within: 30, poll: turning(geforce(1905, 55, 245, -1), geforce(1200, 84, 150, -1))},
		{name: "past its target", want: thermalOn1, within: 30, poll: turning(geforce(1905, 55, 245, -1), geforce(1650, 90, 205, -1))},
		{name: "a heavier load at its cap", poll: turning(with(geforce(2700, 60, 150, -1), event.GPUPowerLimit, 300), with(geforce(1400, 88, 299, -1), event.GPUPowerLimit, 300))},
	})
}

func TestSevereLossIsCritical(t *testing.T) {
	is := func(severity event.Severity) func(event.Finding) bool {
		return func(f event.Finding) bool { return f.Severity == severity }
	}
	crawling := busyGPU("1", 240, 92, 150, 0x20)
	runNodeCases(t, []nodeCase{
		{name: "at once", want: thermalOn1, within: 30, poll: turning(wellGPU("1"), crawling), verify: is(event.Critical)},
		{name: "later", want: thermalOn1, within: 30, verify: is(event.Critical), poll: func(r *rig) {
			turning(wellGPU("1"), either(r.now < 720, busyGPU("1", 1050, 89, 400, 0x20), busyGPU("1", 960, 89, 380, 0x20)))(r)
		}},
		{name: "one deep sample", want: thermalOn1, within: 30, verify: is(event.Warning), poll: func(r *rig) {
			turning(wellGPU("1"), either(r.first(720), crawling, hotGPU("1")))(r)
		}},
	})
}

func TestLowPowerLimit(t *testing.T) {
	const limited = "gpu_throttling/power_limit/1"
	card := func(clock, watts, reasons, limit int) event.Event {
		return with(busyGPU("1", clock, 60, watts, reasons), event.GPUPowerLimit, limit)
	}
	well := card(1530, 280, 0, 300)
	node := func(one, others event.Event, from int) func(*rig) {
		return func(r *rig) {
			for i := range 4 {
				e := either(r.during(from, 900) || from == 0, either(i == 1, one, others), well)
				e.Device = strconv.Itoa(i)
				r.send(e)
			}
		}
	}
	half := card(900, 149, 4, 150)
	runNodeCases(t, []nodeCase{
		{name: "half its peers'", want: limited, within: 30, poll: node(half, well, faultAt), verify: says("Its power limit is 150 W, where its peers' is 300 W.")},
		{name: "without reason bits", want: limited, within: 30, poll: node(card(900, 149, -1, 150), well, faultAt)},
		{name: "from the start", want: limited, within: 60, fromStart: true, only: []int{1, 10}, poll: node(half, well, 0)},
		{name: "a cap that the limit does not show", want: limited, within: 30, poll: node(card(760, 148, 4, 300), well, faultAt), verify: says("draws 148 W against a usual 280 W")},
		{name: "the whole node is turned down", poll: node(half, half, faultAt)},
		{name: "a light load under a low limit", poll: node(card(1530, 100, 0, 150), well, faultAt)},
		{name: "a small difference", poll: node(card(1350, 270, 4, 270), well, faultAt)},
		{name: "a heavier job at the same limit", poll: node(card(1000, 299, 4, 300), well, faultAt)},
		{name: "a smaller model", poll: node(ofModel("Tesla T4", card(900, 70, 4, 70)), ofModel("Tesla V100", well), 0)},
	})
}
