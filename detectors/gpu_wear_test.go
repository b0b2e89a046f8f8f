package detectors

import (
	"strconv"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestNarrowPCIeLink(t *testing.T) {
	const narrow = "gpu_fault/pcie_width/1"
	link := func(model string, utilization float64, width int) event.Event {
		return ofModel(model, deviceEvent("1", event.GPUUtilization, utilization, event.GPUPCIeWidth, width, event.GPUPCIeMaxWidth, 16))
	}
	slots := func(model string, widths ...int) func(*rig) {
		return func(r *rig) {
			for i, width := range widths {
				e := link(model, 1, width)
				e.Device = strconv.Itoa(i)
				r.send(e)
			}
		}
	}
	const server = "NVIDIA L40S"
	runNodeCases(t, []nodeCase{
		{name: "it loses lanes", want: narrow, within: 120, poll: turning(link(server, 1, 16), link(server, 1, 4)), verify: func(f event.Finding) bool {
			return f.Severity == event.Warning && f.Summary == "It is busy on a link of x4, where it has had x16."
		}},
		{name: "beside wider peers", want: narrow, within: 180, fromStart: true, poll: slots(server, 16, 8, 16, 16), verify: says("its peers have x16")},
		{name: "a socketed module", want: narrow, within: 120, fromStart: true, poll: always(link("NVIDIA A100-SXM4-80GB", 1, 8))},
		{name: "idle", poll: turning(link(server, 1, 16), link(server, 0, 1))},
		{name: "no utilisation", poll: turning(deviceEvent("1", event.GPUPCIeWidth, 16), deviceEvent("1", event.GPUPCIeWidth, 4))},
		{name: "waking", poll: func(r *rig) { r.send(link(server, 1, either(r.first(faultAt), 1, 16))) }},
		{name: "a narrow slot", poll: slots("NVIDIA A10G", 8)},
		{name: "two narrow slots", poll: slots(server, 16, 8, 16, 8)},
		{name: "a workstation's third slot", poll: slots("NVIDIA GeForce RTX 4090", 16, 4, 16)},
		{name: "a laptop", poll: turning(link("NVIDIA GeForce RTX 3080 Laptop GPU", 1, 16), link("NVIDIA GeForce RTX 3080 Laptop GPU", 1, 8))},
		{name: "a virtual GPU", poll: turning(link("NVIDIA A40-12Q", 1, 16), link("NVIDIA A40-12Q", 1, 1))},
		{name: "another card in the slot", poll: func(r *rig) {
			e := link("", 1, either(r.now < faultAt, 16, 8))
			e.UUID = either(r.now < faultAt, "GPU-a", "GPU-b")
			r.send(e)
		}},
	})
}

func TestClimbingCounts(t *testing.T) {
	for name, c := range map[string]struct {
		signal      event.Signal
		utilization float64
		// perSecond gives the count's growth at each second.
		perSecond func(now int) float64
		want      string
	}{
		"replays":               {event.GPUPCIeReplays, 1, func(now int) float64 { return either(now > 600 && now < 1200, 20.0, 0) }, "pcie_replays"},
		"replays while idle":    {event.GPUPCIeReplays, 0, func(int) float64 { return 20 }, ""},
		"a trickle of replays":  {event.GPUPCIeReplays, 1, func(int) float64 { return 0.1 }, ""},
		"corrected errors":      {event.GPUECCCorrected, 0, func(now int) float64 { return either(now > 600 && now < 1200, 0.5, 0) }, "corrected_errors"},
		"errors between lulls":  {event.GPUECCCorrected, 1, func(now int) float64 { return either(now < 2400 && now%600 < 300, 2.0, 0) }, "corrected_errors"},
		"one burst":             {event.GPUECCCorrected, 1, func(now int) float64 { return either(now > 630 && now < 690, 100.0, 0) }, ""},
		"an error now and then": {event.GPUECCCorrected, 1, func(int) float64 { return 0.005 }, ""},
	} {
		for _, every := range []int{1, 10, 30, 60} {
			r, total := newRig(t, every), 90_000.0
			r.run(3600, func(r *rig) {
				total += c.perSecond(r.now) * float64(every)
				r.sample("1", event.GPUUtilization, c.utilization, c.signal, int(total))
			})
			found := r.findings()
			if c.want == "" && len(found) > 0 || c.want != "" && (len(found) != 1 || found[0].Variant != c.want || !found[0].Closed) {
				t.Errorf("%s every %d s: %+v", name, every, found)
			}
		}
	}
}

func TestHotMemory(t *testing.T) {
	const hot = "gpu_fault/memory_heat/1"
	memory := func(celsius int, pairs ...any) event.Event {
		return with(deviceEvent("1", event.GPUTemperature, 70, event.GPUMemoryTemperature, celsius), pairs...)
	}
	runNodeCases(t, []nodeCase{
		{name: "no limit given", want: hot, within: 120, poll: turning(memory(75), memory(97)), verify: says("97 °C, against a limit of 95 °C, with the core at 70 °C.")},
		{name: "its own limit", want: hot, within: 120, poll: turning(memory(75), memory(86, event.GPUMaxMemoryTemperature, 85))},
		{name: "a higher limit", poll: always(memory(97, event.GPUMaxMemoryTemperature, 105))},
		{name: "a desktop card", poll: always(ofModel("NVIDIA GeForce RTX 3090", memory(100)))},
		{name: "warm", poll: always(memory(92))},
		{name: "one reading", poll: func(r *rig) { r.send(memory(either(r.first(faultAt), 110, 75))) }},
	})
}
