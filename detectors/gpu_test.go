package detectors

import (
	"strconv"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/detectors/gpu"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// busyGPU is a working GPU. A negative mask leaves the reasons out, as the stock exporter does.
func busyGPU(device string, clock, celsius, watts, reasons int) event.Event {
	e := deviceEvent(device, event.GPUUtilization, 0.98, event.GPUSMClock, clock, event.GPUTemperature, celsius, event.GPUPower, watts)
	if reasons >= 0 {
		e.Values.Set(event.GPUThrottleReasons, float64(reasons))
	}
	return e
}

func wellGPU(device string) event.Event { return busyGPU(device, 1980, 70, 650, 0) }

func hotGPU(device string) event.Event { return busyGPU(device, 1200, 89, 480, 0x20) }

func ofModel(model string, e event.Event) event.Event {
	e.Model = model
	return e
}

// turning is a GPU that is well but for the fault's five minutes.
func turning(well, sick event.Event) func(*rig) {
	return func(r *rig) { r.send(either(r.sick(), sick, well)) }
}

func TestGPUThrottling(t *testing.T) {
	const thermal = "gpu_throttling/thermal/1"
	stock := busyGPU("1", 1980, 70, 650, -1)
	runNodeCases(t, []nodeCase{
		{name: "thermal bit", want: thermal, within: 30, poll: turning(wellGPU("1"), hotGPU("1")), verify: func(f event.Finding) bool {
			return f.Headline == "GPU 1 on n01 is thermally throttled" && f.Value == 1200 && f.Usual == 1980 &&
				f.Waste > 0.39 && f.Waste < 0.4 && f.Family == event.FamilyGPU && f.Ended.Equal(rigTime(900))
		}},
		{name: "no reason bits", want: thermal, within: 30, poll: turning(stock, busyGPU("1", 1700, 84, 560, -1))},
		{name: "no reason bits and steady power", want: thermal, within: 30, poll: turning(stock, busyGPU("1", 1300, 88, 650, -1))},
		{name: "hardware slowdown", want: "gpu_throttling/hardware_slowdown/1", within: 30, poll: turning(wellGPU("1"), busyGPU("1", 900, 60, 300, 0x08))},
		{name: "sick from the start and alone", want: thermal, within: 30, fromStart: true, poll: func(r *rig) { r.send(hotGPU("1")) }},
		{name: "sick from the start beside peers", want: thermal, within: 60, fromStart: true, only: []int{1, 10}, poll: func(r *rig) {
			r.send(busyGPU("1", 1700, 84, 500, -1))
			r.send(busyGPU("2", 1980, 70, 650, -1))
			r.send(busyGPU("3", 1980, 70, 650, -1))
		}},
		{name: "one signal an event", want: thermal, within: 40, poll: func(r *rig) {
			for _, v := range either(r.sick(), hotGPU("1"), wellGPU("1")).Values {
				r.sample("1", v.Signal, v.Number)
			}
		}},
		{name: "two sources with different clocks", want: thermal, within: 40, poll: func(r *rig) {
			e := either(r.sick(), hotGPU("1"), wellGPU("1"))
			r.send(e)
			e.Source, e.Time = "exporter", rigTime(r.now-7)
			if !r.send(e) {
				r.t.Error("the second source's sample was dropped")
			}
		}},
		{name: "an hour-long fault keeps its baseline", want: thermal, within: 30, lasts: true, only: []int{30}, poll: func(r *rig) {
			r.send(either(r.now >= faultAt, busyGPU("1", 1700, 84, 560, -1), stock))
		}},
		{name: "a gap does not close it", want: thermal, within: 30, lasts: true, only: []int{10}, tune: noTelemetryLost, poll: func(r *rig) {
			if r.now < 920 || r.now > 1430 {
				turning(wellGPU("1"), hotGPU("1"))(r)
			}
		}},
		{name: "a gap does not open it", tune: noTelemetryLost, only: []int{10}, poll: func(r *rig) {
			if !r.during(610, 890) {
				turning(wellGPU("1"), hotGPU("1"))(r)
			}
		}},
		{name: "power cap without bits", poll: turning(stock, busyGPU("1", 1650, 84, 690, -1))},
		{name: "application clocks", poll: turning(wellGPU("1"), busyGPU("1", 1200, 83, 400, 0x02))},
		{name: "idle clocks", poll: turning(stock, deviceEvent("1", event.GPUUtilization, 0, event.GPUSMClock, 345, event.GPUTemperature, 85))},
		{name: "a thermal bit that costs nothing", poll: turning(wellGPU("1"), busyGPU("1", 1935, 87, 650, 0x20))},
		{name: "one hot sample that an exporter repeats", only: []int{10, 30}, poll: func(r *rig) {
			r.send(either(r.during(600, 630), hotGPU("1"), wellGPU("1")))
		}},
		{name: "an older model", poll: func(r *rig) {
			r.send(ofModel("V100", busyGPU("0", 1380, 83, 280, -1)))
			r.send(ofModel("H100", stock))
			r.send(ofModel("H100", busyGPU("2", 1980, 70, 650, -1)))
		}},
		{name: "disabled", tune: func(s *Settings) { s.GPUThrottling.Disabled = true }, poll: turning(wellGPU("1"), hotGPU("1"))},
	})
}

func noTelemetryLost(s *Settings) { s.TelemetryLost.Disabled = true }

func TestPowerCapIsNormalAndPowerBrakeIsNot(t *testing.T) {
	runNodeCases(t, []nodeCase{
		{name: "cap", poll: turning(wellGPU("1"), busyGPU("1", 1400, 84, 700, 0x04))},
		{name: "brake", want: "gpu_throttling/power_brake/1", within: 20, poll: turning(wellGPU("1"), busyGPU("1", 1980, 60, 300, 0x80)),
			verify: func(f event.Finding) bool { return strings.Contains(f.Headline, "power brake") }},
	})
}

func TestFlappingIsOneFinding(t *testing.T) {
	runNodeCases(t, []nodeCase{{name: "throttling", want: "gpu_throttling/thermal/1", within: 30, only: []int{1, 10}, poll: func(r *rig) {
		r.send(either(r.during(600, 1200) && r.now%120 < 40, hotGPU("1"), wellGPU("1")))
	}}})
}

func withXid(code int) func(*rig) {
	return func(r *rig) {
		if r.send(wellGPU("1")); r.first(faultAt) {
			r.sample("1", event.GPUXid, code)
		}
	}
}

func TestGPUFault(t *testing.T) {
	fourGPUs := func(gone string) func(*rig) {
		return func(r *rig) {
			for _, name := range []string{"0", "1", "2", "2.1", "3"} {
				if name != gone || !r.sick() {
					r.send(wellGPU(name))
				}
			}
		}
	}
	expect := func(gpus int) func(*Settings) {
		return func(s *Settings) {
			s.GPUFault.Expect = []gpu.Expected{{Nodes: "m*", GPUs: 1}, {Nodes: "n*", GPUs: gpus}}
		}
	}
	runNodeCases(t, []nodeCase{
		{name: "hardware Xid", want: "gpu_fault/48/1", lasts: true, poll: withXid(48), verify: func(f event.Finding) bool {
			return !f.OwnFault && f.Severity == event.Critical && f.Needs == event.NeedsReset
		}},
		{name: "application Xid", want: "gpu_fault/31/1", poll: withXid(31), verify: func(f event.Finding) bool { return f.OwnFault }},
		{name: "side effect", poll: withXid(45)},
		{name: "new ECC error", want: "gpu_fault/ecc/1", lasts: true, poll: func(r *rig) { r.sample("1", event.GPUECCUncorrected, either(r.now >= faultAt, 8, 7)) }},
		{name: "old counts and a reset", poll: func(r *rig) { r.sample("1", event.GPUECCUncorrected, either(r.now >= faultAt, 0, 7)) }},
		{name: "two sources with different counts", poll: func(r *rig) {
			r.sample("1", event.GPUECCUncorrected, 0)
			e := deviceEvent("1", event.GPUECCUncorrected, 7)
			e.Source = "exporter"
			r.send(e)
		}},
		{name: "failed remap", want: "gpu_fault/row_remap/1", fromStart: true, poll: func(r *rig) { r.sample("1", event.GPURemapFailed, 1) }},
		{name: "NVLink errors", want: "gpu_fault/nvlink/1", within: 15, poll: func(r *rig) { r.rates("1", event.GPUNVLinkErrors, either(r.sick(), 50, 0.01)) }},
		{name: "the first GPU vanishes", want: "gpu_fault/missing/0", within: 15, poll: fourGPUs("0")},
		{name: "the last GPU vanishes", want: "gpu_fault/missing/3", within: 20, poll: fourGPUs("3")},
		{name: "a MIG instance goes", poll: fourGPUs("2.1")},
		{name: "a card is cut into instances", poll: fourGPUs("2")},
		{name: "one lost sample", poll: func(r *rig) {
			if r.send(wellGPU("0")); !r.first(faultAt) {
				r.send(wellGPU("1"))
			}
			r.send(wellGPU("2"))
		}},
		{name: "as many as expected", tune: expect(4), poll: fourGPUs("")},
		{name: "fewer than expected", want: "gpu_fault/missing/", within: 30, fromStart: true, tune: expect(5), poll: fourGPUs("")},
	})
}

func TestStickyXidGauge(t *testing.T) {
	runNodeCases(t, []nodeCase{
		{name: "a change is one event", want: "gpu_fault/31/1", verify: func(f event.Finding) bool { return f.Count == 1 },
			poll: func(r *rig) { r.sample("1", event.GPULastXid, either(r.now >= faultAt, 31, 0)) }},
		{name: "stuck at first sight", poll: func(r *rig) { r.sample("1", event.GPULastXid, 79) }},
	})
}

func TestFrozenReadings(t *testing.T) {
	// The exporter refreshes every 30 s, and in one case stops doing so.
	exporter := func(freezes bool) func(*rig) {
		return func(r *rig) {
			for _, name := range []string{"0", "1"} {
				e := wellGPU(name)
				e.Values.Set(event.GPUEnergy, float64(650*either(freezes && r.sick(), faultAt, r.now/30*30)))
				r.send(e)
			}
		}
	}
	runNodeCases(t, []nodeCase{
		{name: "frozen", want: "telemetry_lost/frozen/", within: 60, poll: exporter(true)},
		{name: "slow refresh", poll: exporter(false)},
		{name: "a counter that never counts", poll: func(r *rig) { r.sample("1", event.GPUEnergy, 0, event.GPUPower, 60) }},
	})
}

func TestXidStorm(t *testing.T) {
	r := newRig(t, 10)
	r.run(200, func(r *rig) {
		r.send(wellGPU("1"))
		for range 1000 {
			r.sample("1", event.GPUXid, 94, event.GPUXidRepeats, 40)
		}
		if r.first(100) {
			r.sample("1", event.GPUXid, 79)
		}
	})
	r.run(200, func(r *rig) { r.send(wellGPU("1")) })
	found := r.findings()
	if len(found) != 2 || found[0].Count != 800_000 || !found[0].Ended.Equal(rigTime(190)) || !found[1].Detected.Equal(rigTime(100)) || len(r.reports) > 30 {
		t.Errorf("%d reports of %+v", len(r.reports), found)
	}
}

func TestLateSampleIsDroppedButLateXidIsNot(t *testing.T) {
	r := newRig(t, 10)
	r.run(100, func(r *rig) { r.send(wellGPU("1")) })
	sample, xid := wellGPU("1"), deviceEvent("1", event.GPUXid, 79)
	sample.Time, xid.Time = rigTime(5), rigTime(5)
	if r.send(sample) || !r.send(xid) || len(r.reports) != 1 || !r.reports[0].Onset.Equal(rigTime(5)) {
		t.Errorf("got %+v", r.reports)
	}
}

func TestXidOfAnUnsampledGPUExpires(t *testing.T) {
	r := newRig(t, 10)
	for _, code := range []int{13, 79} {
		r.sample("0000:9b:00", event.GPUXid, code)
	}
	r.run(600, func(*rig) {})
	if found := r.findings(); len(found) != 2 || !found[0].Closed || found[1].Closed {
		t.Errorf("only the application's Xid should end: %+v", found)
	}
}

func TestNodeRemembersABoundedNumberOfDevices(t *testing.T) {
	r := newRig(t, 10)
	for i := range 2 * 512 {
		r.send(wellGPU(strconv.Itoa(i)))
	}
	if got := len(r.state.Node.GPUs); got != 512 {
		t.Errorf("it remembers %d", got)
	}
}
