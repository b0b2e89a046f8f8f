package detectors

import (
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stored"
)

func TestNodeHardware(t *testing.T) {
	part := func(signal event.Signal, bad, good float64, more ...any) func(*rig) {
		return func(r *rig) { r.rates("x", append([]any{signal, either(r.sick(), bad, good)}, more...)...) }
	}
	runNodeCases(t, []nodeCase{
		{name: "failed fan", want: "node_hardware/fan/x", within: 10, poll: part(event.NodeFanOK, 0, 1, event.NodeFanSpeed, 900)},
		{name: "stopped fan", want: "node_hardware/fan/x", within: 10, poll: part(event.NodeFanSpeed, 0, 9000)},
		{name: "power supply", want: "node_hardware/power_supply/x", within: 10, poll: part(event.NodePowerSupplyOK, 0, 1)},
		{name: "inlet", want: "node_hardware/inlet/x", within: 10, poll: part(event.NodeInletTemperature, 41, 22)},
		{name: "RAID", want: "node_hardware/raid/x", within: 10, poll: part(event.NodeRAIDActiveDisks, 1, 2, event.NodeRAIDDisks, 2)},
		{name: "corrected RAM errors", want: "node_hardware/ram_corrected/x", within: 20, poll: part(event.NodeRAMCorrected, 3, 0)},
		{name: "uncorrectable RAM errors", want: "node_hardware/ram_uncorrected/x", poll: part(event.NodeRAMUncorrected, 1, 0)},
		{name: "an empty fan bay", poll: part(event.NodeFanSpeed, 0, 0)},
		{name: "old RAM errors", poll: func(r *rig) { r.sample("x", event.NodeRAMCorrected, 900, event.NodeRAMUncorrected, 2) }},
	})
}

func TestTelemetryLost(t *testing.T) {
	// agent reports through two collectors, of which the named ones are silent during the fault.
	agent := func(r *rig, silent string) {
		for _, e := range []event.Event{wellGPU("0"), deviceEvent("/home", event.FSReadBytes, 1)} {
			if e.Source = string(e.Family()); !r.sick() || !strings.Contains(silent, e.Source) {
				r.send(e)
			}
		}
	}
	clock := func(offset func(*rig) int) func(*rig) {
		return func(r *rig) {
			e := wellGPU("0")
			e.Sent = rigTime(r.now + offset(r))
			r.send(e)
		}
	}
	runNodeCases(t, []nodeCase{
		{name: "a node", want: "telemetry_lost//", within: 60, poll: func(r *rig) { agent(r, "gpu storage") }},
		{name: "a collector", want: "telemetry_lost/gpu/", within: 60, poll: func(r *rig) { agent(r, "gpu") }},
		{name: "a family of one source", want: "telemetry_lost/gpu/", within: 60, poll: func(r *rig) {
			if r.sample("tcp", event.NetRetransmits, 1); !r.sick() {
				r.send(wellGPU("0"))
			}
		}},
		{name: "a failing collector that says ok once", want: "telemetry_lost/gpu/", within: 60, poll: func(r *rig) {
			if agent(r, "gpu"); r.sick() || r.first(0) || r.first(900) {
				r.health("n01", "gpu", either(r.sick(), event.StatusFailed, event.StatusOK))
			}
		}},
		{name: "the last mount goes", poll: func(r *rig) {
			if agent(r, "storage"); r.first(0) {
				r.health("n01", "storage", event.StatusOK)
			}
		}},
		{name: "an agent that had nothing to say", poll: func(r *rig) {
			if r.now < faultAt {
				r.health("n01", event.SourceAgent, event.StatusOK)
			} else {
				agent(r, "")
			}
		}},
		{name: "a clean shutdown", poll: func(r *rig) {
			if agent(r, "gpu storage"); r.first(faultAt) {
				r.health("n01", event.SourceAgent, event.StatusStopped)
			}
		}},
		{name: "the service's own outage", only: []int{1, 10}, poll: func(r *rig) {
			if agent(r, "gpu storage"); r.during(faultAt, 880) {
				r.since = r.now
			}
		}},
		{name: "a kernel log", poll: func(r *rig) {
			if agent(r, ""); r.now < 200 {
				e := deviceEvent("0", event.GPUXid, 45)
				e.Source = "kernel-log"
				r.send(e)
			}
		}},
		{name: "a slow sensor", poll: func(r *rig) {
			if agent(r, ""); r.now%300 == 0 {
				r.sample("inlet", event.NodeInletTemperature, 20)
			}
		}},
		{name: "a silent scheduler", want: "telemetry_lost/scheduler/", within: 60, poll: func(r *rig) {
			if !r.sick() {
				r.health("", event.SourceScheduler, event.StatusOK)
			}
		}},
		{name: "the service sheds samples", want: "telemetry_lost/jobwatch/", poll: func(r *rig) {
			if r.first(faultAt) || r.first(900) {
				r.health("", event.SourceService, either(r.sick(), event.StatusFailed, event.StatusOK))
			}
		}},
		{name: "a wrong clock", want: "telemetry_lost/clock/", within: 60, poll: clock(func(r *rig) int { return either(r.sick(), -300, 0) })},
		{name: "a queue that drains", only: []int{10}, poll: clock(func(r *rig) int { return either(r.sick(), r.now-900, 0) })},
	})
}

func TestSchedulerPollsKeepFailing(t *testing.T) {
	polls := func(failing func(*rig) bool) func(*rig) {
		return func(r *rig) {
			r.health("", event.SourceScheduler, either(failing(r), event.StatusFailed, event.StatusOK))
		}
	}
	runNodeCases(t, []nodeCase{
		{name: "for minutes", want: "telemetry_lost/scheduler/", within: 60, poll: polls((*rig).sick),
			verify: func(f event.Finding) bool { return f.Quote == "socket timed out" }},
		{name: "once", poll: polls(func(r *rig) bool { return r.first(faultAt) })},
	})
}

func (r *rig) queued(id string, state event.State, reason string) {
	array, _, isTask := strings.Cut(id, "_")
	r.send(event.Event{Type: event.TypeJob, Job: id, Spec: &event.JobSpec{State: state, Partition: "gpu", Reason: reason, Array: either(isTask, array, "")}})
}

func TestQueueWait(t *testing.T) {
	// Other jobs start after a minute, while these wait from the fault's start to its end.
	waiting := func(reason string, ids ...string) func(*rig) {
		return func(r *rig) {
			r.health("", event.SourceScheduler, event.StatusOK)
			if r.now%60 == 0 {
				r.queued("a"+strconv.Itoa(r.now), event.StateRunning, "")
				r.queued("a"+strconv.Itoa(r.now+60), event.StatePending, "Priority")
			}
			for _, id := range ids {
				if r.first(faultAt) || r.first(1200) {
					r.queued(id, either(r.sick(), event.StatePending, event.StateCancelled), reason)
				}
			}
		}
	}
	sooner := func(s *Settings) { s.QueueWait.MinWait = 2 * time.Minute }
	runNodeCases(t, []nodeCase{
		{name: "long", want: "queue_wait/long/7", within: 300, tune: sooner, poll: waiting("Resources", "7"), verify: func(f event.Finding) bool { return f.Usual == 60 }},
		{name: "never", want: "queue_wait/never/7", within: 10, poll: waiting("DependencyNeverSatisfied", "7")},
		{name: "an array", want: "queue_wait/never/7_1", within: 10, poll: waiting("CanNeverRun: too many GPUs", "7_2", "7_1", "7_3")},
		{name: "short", poll: waiting("Resources", "7")},
		{name: "held", tune: sooner, poll: waiting("JobHeldUser", "7")},
		{name: "dependency", tune: sooner, poll: waiting("Dependency", "7")},
		{name: "begin time", tune: sooner, poll: waiting("BeginTime", "7")},
	})
}

func TestQueueForgetsJobsThatHaveLeft(t *testing.T) {
	r := newRig(t, 1)
	r.run(20_000, func(r *rig) {
		for _, state := range []event.State{event.StatePending, event.StateRunning, event.StateCompleted} {
			r.queued(strconv.Itoa(r.now), state, "Priority")
		}
	})
	if saved, err := stored.Marshal(&r.state.Cluster); err != nil || len(saved) > 8<<10 {
		t.Errorf("it remembers %d bytes of them: %v", len(saved), err)
	}
}

// healthyNode polls a node of 8 GPUs, 8 ports and 2 mounts.
type healthyNode struct {
	check  *detect.Check
	events []event.Event
}

func newHealthyNode() *healthyNode {
	h := &healthyNode{check: DefaultSettings().Set().NewCheck(func(f event.Finding) { panic(f.Kind) })}
	for i := range 8 {
		g := wellGPU(strconv.Itoa(i))
		g.Values = append(g.Values, readings(event.GPUEnergy, 0, event.GPUPowerLimit, 700, event.GPUSMOccupancy, 0.4, event.GPUECCUncorrected, 0)...)
		h.events = append(h.events, g, deviceEvent("mlx5_"+strconv.Itoa(i)+"/1", event.NetTransmitPackets, 0, event.NetRetransmits, 0,
			event.NetSymbolErrors, 0, event.NetPause, 0, event.NetLinkUp, 1, event.NetLinkRate, 400))
	}
	for _, name := range []string{"/home", "/scratch"} {
		h.events = append(h.events, deviceEvent(name, event.FSMetadataOps, 0, event.FSMetadataSeconds, 0, event.FSProbe, 0.001, event.FSSize, 1e15, event.FSFree, 5e14))
	}
	return h
}

func (h *healthyNode) poll(n *detect.Node, round int) {
	now := rigTime(10 * round)
	for i := range h.events {
		e := &h.events[i]
		e.Time, e.Arrived = now, now
		for j, v := range e.Values {
			if v.Signal == event.GPUEnergy || v.Signal == event.NetTransmitPackets || v.Signal == event.FSMetadataOps {
				e.Values[j].Number = 1e4 * float64(round)
			}
		}
		n.Observe(h.check, e)
	}
	n.Tick(h.check, event.Tick{Now: now})
}

func TestHealthyNodeAllocatesNothing(t *testing.T) {
	h, n, round := newHealthyNode(), &detect.Node{}, 0
	if allocations := testing.AllocsPerRun(400, func() { h.poll(n, round); round++ }); allocations > 0 {
		t.Errorf("%v allocations a poll", allocations)
	}
}

func BenchmarkNode(b *testing.B) {
	h, nodes := newHealthyNode(), make([]detect.Node, 1000)
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	for i := range nodes {
		h.poll(&nodes[i], 0)
	}
	runtime.GC()
	runtime.ReadMemStats(&after)
	b.ReportAllocs()
	for i := len(nodes); b.Loop(); i++ {
		h.poll(&nodes[i%len(nodes)], i/len(nodes))
	}
	b.ReportMetric(float64(after.HeapAlloc-before.HeapAlloc)/float64(len(nodes)*len(h.events)), "B/device")
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(h.events)), "ns/event")
}
