package run

import (
	"cmp"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Use is what one sample shows a GPU doing. Its number is stored.
type Use uint8

// The uses of a GPU.
const (
	// UseBusy is a GPU in use, which may or may not be getting anything done.
	UseBusy Use = iota
	UseWorking
	// UseSpinning is full utilisation at low power, as in a collective that waits.
	UseSpinning
	UseIdle
)

const (
	// IdleUtilization is the utilisation under which a GPU is unused.
	IdleUtilization  = 0.05
	lightUtilization = 0.2
	spinUtilization  = 0.9
	// spinPower is the share of its working power under which a fully used GPU does no work.
	spinPower = 0.55
	// lowPower is the share of its limit under which one that has never been seen to work is probably doing none.
	lowPower = 0.3
	// workSamples is how many samples in use show a GPU's working power and clock.
	workSamples = 3
)

// Activity is what a job's GPUs do, taken together.
type Activity struct {
	// Held and Links are by node, and then by device.
	Held  map[string]*map[string]*GPU     `cbor:"held,omitzero"`
	Links map[string]*map[string]*traffic `cbor:"links,omitzero"`
	// These are the last times that any GPU was seen, was in use without spinning, surely worked, and spun.
	Seen   stats.Instant `cbor:"seen,omitzero"`
	Busy   stats.Instant `cbor:"busy,omitzero"`
	Worked stats.Instant `cbor:"worked,omitzero"`
	Spun   stats.Instant `cbor:"spun,omitzero"`
	// LowSince is since when every GPU has been fully used at a small share of its power limit, or zero.
	LowSince stats.Instant `cbor:"low_since,omitzero"`
	// Powered is when one last drew the power at which it works.
	Powered   stats.Instant `cbor:"powered,omitzero"`
	SpinSince stats.Instant `cbor:"spin_since,omitzero"`
	// From Saving until Saved one of the job's nodes last wrote far more than it usually does, as for a checkpoint.
	Saving stats.Instant `cbor:"saving,omitzero"`
	Saved  stats.Instant `cbor:"saved,omitzero"`
	// Rested is when a GPU that had been in use was last idle.
	Rested stats.Instant `cbor:"rested,omitzero"`
	// SpinPower and SpinUsual are the present and the working power of the GPU that spun last.
	SpinPower float64 `cbor:"spin_power,omitzero"`
	SpinUsual float64 `cbor:"spin_usual,omitzero"`
	WasUsed   bool    `cbor:"was_used,omitzero"`
}

// GPU is one that the job holds.
type GPU struct {
	Node   string `cbor:"node,omitzero"`
	Device string `cbor:"device,omitzero"`
	Watch  Watch  `cbor:"watch,omitzero"`
	Use    Use    `cbor:"use,omitzero"`
	// Arrived is when its last sample did, on the service's clock.
	Arrived stats.Instant `cbor:"arrived,omitzero"`
	// Full is set while it is fully used.
	Full bool `cbor:"full,omitzero"`
	// IdleSince is zero unless the GPU is idle while the job runs.
	IdleSince stats.Instant `cbor:"idle_since,omitzero"`
	// Power and Clock are its levels at work, learnt from Samples.
	Power   float64 `cbor:"power,omitzero"`
	Clock   float64 `cbor:"clock,omitzero"`
	Samples int     `cbor:"samples,omitzero"`
}

// All goes through the job's GPUs, in no order.
func (a *Activity) All(yield func(*GPU) bool) {
	for _, gpus := range a.Held {
		for _, g := range *gpus {
			if !yield(g) {
				return
			}
		}
	}
}

// Count is how many GPUs the job has been seen to hold.
func (a *Activity) Count() (n int) {
	for _, gpus := range a.Held {
		n += len(*gpus)
	}
	return n
}

func (a *Activity) read(u *Update, e *event.Event, at, now stats.Instant) {
	utilization, known := e.Values.Get(event.GPUUtilization)
	if !known {
		utilization, known = e.Values.Get(event.GPUSMActive)
	}
	if !known {
		return
	}
	g := deviceOf(&a.Held, e)
	if at <= g.Watch.Seen {
		return
	}
	if g.Watch.Seen == 0 {
		g.Node, g.Device = strings.Clone(e.Node), strings.Clone(e.Device)
	}
	u.GPU, u.PreviousSample, u.Utilization = g, g.Watch.Seen, utilization
	g.Watch.beat(at, time.Minute)
	g.Arrived = now
	g.Use, g.Full = g.classify(utilization, e.Values), utilization >= spinUtilization
	a.Seen, a.WasUsed = max(a.Seen, at), a.WasUsed || g.Samples >= workSamples
}

func (r *Run) countGPU(u *Update, e *event.Event, at stats.Instant) {
	a, g := &r.GPUs, u.GPU
	if r.Lead().Stepped() || !lowDraw(u.Utilization, e.Values) {
		a.LowSince = 0
	} else if a.LowSince == 0 {
		a.LowSince = at
	}
	switch g.Use {
	case UseWorking, UseBusy:
		a.Busy = max(a.Busy, at)
		if g.Use == UseWorking {
			a.Powered = max(a.Powered, at)
		}
		// A GPU that waits in a collective is fully used, so partial use is work, if lighter than training.
		if g.Use == UseWorking || u.Utilization >= lightUtilization && u.Utilization < spinUtilization {
			a.Worked = max(a.Worked, at)
		}
	case UseIdle:
		if g.Samples >= workSamples {
			a.Rested = max(a.Rested, at)
		}
	case UseSpinning:
		if !a.Spinning(at) {
			a.SpinSince = at
		}
		a.Spun, a.SpinUsual = max(a.Spun, at), g.Power
		a.SpinPower, _ = e.Values.Get(event.GPUPower)
	}
	if resumed, running := r.RunningSince(at); g.Use == UseIdle && running {
		g.IdleSince = max(cmp.Or(g.IdleSince, at), g.Watch.Since, resumed)
	} else {
		u.WokeAfter, g.IdleSince = at.Since(cmp.Or(g.IdleSince, at)), 0
	}
}

func (g *GPU) classify(utilization float64, values event.Values) Use {
	if utilization < IdleUtilization {
		return UseIdle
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
			return UseBusy
		}
		return UseSpinning
	}
	g.Samples = min(g.Samples+1, workSamples)
	if clocked {
		g.Clock = workingLevel(g.Clock, clock)
	}
	if !powered {
		return UseBusy
	}
	g.Power = workingLevel(g.Power, power)
	if g.Samples < workSamples || power < 0.75*g.Power {
		return UseBusy
	}
	return UseWorking
}

func lowDraw(utilization float64, values event.Values) bool {
	if utilization < 0.98 {
		return false
	}
	power, powered := values.Get(event.GPUPower)
	limit, _ := values.Get(event.GPUPowerLimit)
	memory, _ := values.Get(event.GPUMemoryBandwidth)
	return powered && power < lowPower*limit && memory < 0.02
}

// workingLevel rises fast and sinks slowly, so that neither start-up nor pauses drag it down.
func workingLevel(level, v float64) float64 {
	if v > level {
		return (cmp.Or(level, v) + v) / 2
	}
	return level + (v-level)/64
}

// Spinning reports whether some GPUs have spun up to a time, with none busy.
func (a *Activity) Spinning(at stats.Instant) bool {
	return a.SpinSince > a.Busy && at.Since(a.Spun) <= 65*time.Second
}

// waiting counts a node's GPUs that are fully used with no sign of work. Power is no such sign while the ranks' stacks stand still.
func (a *Activity) waiting(node string, still bool) (n int) {
	if gpus := a.Held[node]; gpus != nil {
		for _, g := range *gpus {
			if g.Full && (g.Use != UseWorking || still || a.LowSince != 0) {
				n++
			}
		}
	}
	return n
}

// OddOneOut is the one GPU that went idle while all the others spin, if there is one.
func (a *Activity) OddOneOut(at stats.Instant) (odd *GPU) {
	if !a.Spinning(at) {
		return nil
	}
	for g := range a.All {
		if g.Use != UseIdle || g.Samples < workSamples {
			continue
		}
		if odd != nil {
			return nil
		}
		odd = g
	}
	return odd
}

// traffic is what a node sends through one port, or writes to one mount.
type traffic struct {
	Sent  stats.Counter `cbor:"sent,omitzero"`
	Usual float64       `cbor:"usual,omitzero"`
	// Calm is when a mount was last written to at no more than its usual rate.
	Calm stats.Instant `cbor:"calm,omitzero"`
}

// leastTraffic is the bytes a second under which a link or a mount is only ticking over.
const leastTraffic = 20e6

// rate reads a byte counter. It returns nil until there is a new rate.
func (a *Activity) rate(e *event.Event, signal event.Signal, at stats.Instant) (t *traffic, rate float64, span time.Duration) {
	total, known := e.Values.Get(signal)
	if !known {
		return nil, 0, 0
	}
	t = deviceOf(&a.Links, e)
	t.Sent.Read(signal, total, stats.Reading{At: at, Gap: 2 * time.Minute})
	if !t.Sent.Ready() {
		return nil, 0, 0
	}
	rate, span = t.Sent.Take()
	return t, rate, span
}

// observeWrites notes a burst of writing. A steady writer's rate becomes usual, and is then no burst.
func (a *Activity) observeWrites(e *event.Event, at stats.Instant) {
	const longestBurst = 30 * time.Minute
	switch mount, rate, span := a.rate(e, event.FSWriteBytes, at); {
	case mount == nil:
	case mount.Calm == 0 || at.Since(mount.Calm) > longestBurst:
		mount.Usual, mount.Calm = rate, at
	case rate >= max(leastTraffic, 4*mount.Usual):
		if began := at.Add(-span); began.Since(a.Saved) > AgreedSilence || a.Saved == 0 {
			a.Saving = began
		}
		a.Saved = max(a.Saved, at)
	default:
		mount.Usual, mount.Calm = mount.Usual+(rate-mount.Usual)*min(1, span.Minutes()/5), at
	}
}

// observeTraffic counts GPUs that seem to spin as busy while their node's network carries its usual load.
func (a *Activity) observeTraffic(e *event.Event, at stats.Instant) {
	if len(a.Held) == 0 {
		return
	}
	switch link, rate, span := a.rate(e, event.NetTransmitBytes, at); {
	case link == nil:
	case !a.Spinning(at):
		link.Usual = workingLevel(link.Usual, rate)
	case at.Add(-span) >= a.SpinSince && rate >= max(leastTraffic, link.Usual/4):
		a.Busy = max(a.Busy, at)
	}
}
