package detectors

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// gpuUse is what one sample shows a GPU doing.
type gpuUse uint8

const (
	// useBusy is a GPU in use, which may or may not be getting anything done.
	useBusy gpuUse = iota
	useWorking
	// useSpinning is full utilisation at low power, as in a collective that waits.
	useSpinning
	useIdle
)

const (
	idleUtilization  = 0.05
	lightUtilization = 0.2
	spinUtilization  = 0.9
	// spinPower is the share of its working power under which a fully used GPU does no work.
	spinPower = 0.55
	// workSamples in use show how a GPU works.
	workSamples = 3
)

// activity is what a job's GPUs do, taken together.
type activity struct {
	Held  map[string]map[string]*heldGPU
	Links map[string]map[string]*linkTraffic
	// These are the last times that any GPU was seen, was in use without spinning, surely worked, and spun.
	Seen, Busy, Worked, Spun instant
	SpinSince                instant
	// Saved is when one of the job's nodes last wrote far more than it usually does, as for a checkpoint.
	Saved instant
	// Saving is when the writes that went on until Saved began.
	Saving instant
	// Rested is when a GPU that had been in use was last idle.
	Rested instant
	// SpinPower and SpinUsual are the present and the working power of the GPU that spun last.
	SpinPower, SpinUsual float64
	WasUsed              bool
}

type heldGPU struct {
	Node, Device string
	Watch        watch
	Use          gpuUse
	IdleSince    instant
	// Power and Clock are its levels at work, learnt from Samples.
	Power, Clock float64
	Samples      int
}

// entryOf finds or makes the state of one device of a node.
func entryOf[T any](byNode *map[string]map[string]*T, e *event.Event) *T {
	name := cmp.Or(e.Device, e.UUID)
	if entry := (*byNode)[e.Node][name]; entry != nil {
		return entry
	}
	if *byNode == nil {
		*byNode = map[string]map[string]*T{}
	}
	if (*byNode)[e.Node] == nil {
		(*byNode)[strings.Clone(e.Node)] = map[string]*T{}
	}
	entry := new(T)
	(*byNode)[e.Node][strings.Clone(name)] = entry
	return entry
}

func (j *Job) observeGPU(p *pass, e *event.Event, at instant) {
	utilization, known := e.Values.Get(event.GPUUtilization)
	if !known {
		if utilization, known = e.Values.Get(event.GPUSMActive); !known {
			return
		}
	}
	a := &j.GPUs
	g := entryOf(&a.Held, e)
	before := g.Watch.Seen
	if at <= before {
		return
	}
	if before == 0 {
		g.Node, g.Device = strings.Clone(e.Node), strings.Clone(e.Device)
	}
	g.Watch.beat(at, time.Minute)
	g.Use = g.classify(utilization, e.Values)
	a.Seen, a.WasUsed = max(a.Seen, at), a.WasUsed || g.Samples >= workSamples
	switch g.Use {
	case useWorking, useBusy:
		j.gpusResumed(p, at)
		// A GPU that waits in a collective is fully used, so partial use is work, if lighter than training.
		if a.Busy = max(a.Busy, at); g.Use == useWorking || utilization >= lightUtilization && utilization < spinUtilization {
			a.Worked = max(a.Worked, at)
		}
	case useIdle:
		if g.Samples >= workSamples {
			a.Rested = max(a.Rested, at)
		}
	case useSpinning:
		if !a.spinning(at) {
			a.SpinSince = at
		}
		a.Spun, a.SpinUsual = max(a.Spun, at), g.Power
		a.SpinPower, _ = e.Values.Get(event.GPUPower)
	}
	j.judgeIdle(p, g, at)
	// The GPUs agree only when a whole round of samples has shown none of them busy.
	if a.WasUsed && before > a.Busy {
		j.testify(p, witness{By: byGPUs, Since: g.Watch.Since, At: at})
	}
}

func (g *heldGPU) classify(utilization float64, values event.Values) gpuUse {
	if utilization < idleUtilization {
		return useIdle
	}
	power, powered := values.Get(event.GPUPower)
	clock, clocked := values.Get(event.GPUSMClock)
	if powered && g.Samples >= workSamples && power < spinPower*g.Power {
		// A throttled GPU draws little as well, and one that moves memory is at work.
		const slowing = event.ThrottleHardwareSlowdown | event.ThrottleSoftwareThermal | event.ThrottleHardwareThermal | event.ThrottlePowerBrake
		reasons, _ := values.Get(event.GPUThrottleReasons)
		memory, _ := values.Get(event.GPUMemoryBandwidth)
		nvlink, _ := values.Get(event.GPUNVLinkThroughput)
		if utilization < spinUtilization || int(reasons)&slowing != 0 || clocked && clock < 0.7*g.Clock || memory >= 0.1 || nvlink >= 1e8 {
			return useBusy
		}
		return useSpinning
	}
	g.Samples = min(g.Samples+1, workSamples)
	if clocked {
		g.Clock = workingLevel(g.Clock, clock)
	}
	if !powered {
		return useBusy
	}
	if g.Power = workingLevel(g.Power, power); g.Samples < workSamples || power < 0.75*g.Power {
		return useBusy
	}
	return useWorking
}

// workingLevel rises fast and sinks slowly, so that neither start-up nor pauses drag it down.
func workingLevel(level, v float64) float64 {
	if v > level {
		return (cmp.Or(level, v) + v) / 2
	}
	return level + (v-level)/64
}

// spinning reports whether some GPUs have spun up to now, with none busy.
func (a *activity) spinning(at instant) bool {
	return a.SpinSince > a.Busy && at.since(a.Spun) <= 65*time.Second
}

type linkTraffic struct {
	Sent  counter
	Usual float64
	// Calm is when a mount was last written to at no more than its usual rate.
	Calm instant
}

// leastTraffic is the bytes a second under which a link or a mount is only ticking over.
const leastTraffic = 20e6

// observeWrites notes a burst of writing. A steady writer's rate becomes usual, and then excuses nothing.
func (a *activity) observeWrites(e *event.Event, at instant) {
	total, known := e.Values.Get(event.FSWriteBytes)
	if !known {
		return
	}
	mount := entryOf(&a.Links, e)
	if mount.Sent.read(event.FSWriteBytes, total, reading{at: at, gap: 2 * time.Minute}); !mount.Sent.ripe() {
		return
	}
	rate, span := mount.Sent.take()
	const longestBurst = 30 * time.Minute
	switch {
	case mount.Calm == 0 || at.since(mount.Calm) > longestBurst:
		mount.Usual, mount.Calm = rate, at
	case rate >= max(leastTraffic, 4*mount.Usual):
		if began := at.add(-span); began.since(a.Saved) > agreedSilence || a.Saved == 0 {
			a.Saving = began
		}
		a.Saved = max(a.Saved, at)
	default:
		mount.Usual, mount.Calm = mount.Usual+(rate-mount.Usual)*min(1, span.Minutes()/5), at
	}
}

// observeTraffic counts GPUs that look as if they spin as busy while their node's network carries its usual load.
func (a *activity) observeTraffic(e *event.Event, at instant) {
	total, known := e.Values.Get(event.NetTransmitBytes)
	if !known || len(a.Held) == 0 {
		return
	}
	link := entryOf(&a.Links, e)
	if link.Sent.read(event.NetTransmitBytes, total, reading{at: at, gap: 2 * time.Minute}); !link.Sent.ripe() {
		return
	}
	rate, span := link.Sent.take()
	if !a.spinning(at) {
		link.Usual = workingLevel(link.Usual, rate)
	} else if at.add(-span) >= a.SpinSince && rate >= max(leastTraffic, link.Usual/4) {
		a.Busy = max(a.Busy, at)
	}
}

func (a *activity) describe(at instant) string {
	switch {
	case !a.WasUsed || at.since(a.Seen) > time.Minute || a.Busy > at.add(-10*time.Second):
		return ""
	case a.spinning(at):
		return fmt.Sprintf("Its GPUs are fully used at %.0f W, against a working %.0f W, as when they wait in a collective.", a.SpinPower, a.SpinUsual)
	}
	return "Its GPUs are idle."
}

// oddOneOut is the one GPU that went idle while all the others spin.
func (a *activity) oddOneOut(at instant) *heldGPU {
	if !a.spinning(at) {
		return nil
	}
	var odd *heldGPU
	for _, gpus := range a.Held {
		for _, g := range gpus {
			if g.Use != useIdle || g.Samples < workSamples {
				continue
			}
			if odd != nil {
				return nil
			}
			odd = g
		}
	}
	return odd
}
