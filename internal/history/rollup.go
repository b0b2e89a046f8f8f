package history

import (
	"math"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// aggregation is how a minute's readings of one signal become one.
type aggregation uint8

const (
	mean aggregation = iota
	last
	lowest
	highest
	anyBit
)

// aggregationOf keeps what detectors need: a counter's last value, and the worst of a state.
func aggregationOf(s event.Signal) aggregation {
	switch s {
	case event.GPUThrottleReasons:
		return anyBit
	case event.NetLinkUp, event.NetLinkRate, event.NodeFanOK, event.NodePowerSupplyOK, event.NodeRAIDActiveDisks:
		return lowest
	case event.GPUMissing, event.GPURecoveryAction, event.GPURequiresReset, event.GPURemapPending, event.GPURemapFailed, event.NetSaturated, event.FSProbe,
		event.FSReadOnly, event.StepSkipped, event.GPUPCIeWidth, event.GPUPCIeGeneration:
		return highest
	case event.GPULastXid, event.GPUMinor, event.GPUPowerLimit, event.GPUMaxSMClock, event.FSLocal, event.FSSize,
		event.FSInodes, event.NodeRAIDDisks, event.NodeBootTime, event.BatchSize:
		return last
	}
	if s.Counter() {
		return last
	}
	return mean
}

type reading struct {
	signal      event.Signal
	aggregation aggregation
	value       float64
	count       int
}

func (r *reading) add(v float64) {
	r.count++
	switch {
	case r.count == 1 || r.aggregation == last:
		r.value = v
	case r.aggregation == mean:
		r.value += (v - r.value) / float64(r.count)
	case r.aggregation == lowest:
		r.value = min(r.value, v)
	case r.aggregation == highest:
		r.value = max(r.value, v)
	case r.aggregation == anyBit:
		r.value = float64(uint64(r.value) | uint64(v))
	}
}

// rollup aggregates the samples of one device or rank in one minute, under one owner and in one phase.
type rollup struct {
	// newest has no Values.
	newest    event.Event
	owner     owner
	readings  []reading
	samples   int
	nonFinite bool
}

// owner is the job that a point is tagged with.
type owner struct{ job, account string }

func (r *rollup) accepts(e *event.Event, o owner) bool {
	return e.Time.Truncate(time.Minute).Equal(r.newest.Time.Truncate(time.Minute)) && o == r.owner &&
		e.Phase == r.newest.Phase && hasNonFinite(e) == r.nonFinite
}

func (r *rollup) add(e *event.Event) {
	r.samples++
	if r.samples > 1 && e.Time.Before(r.newest.Time) {
		return // A late sample would turn a counter back.
	}
	for n, v := range e.Values {
		// A source lists its signals in the same order each time.
		i := n
		if n >= len(r.readings) || r.readings[n].signal != v.Signal {
			i = slices.IndexFunc(r.readings, func(known reading) bool { return known.signal == v.Signal })
		}
		if i < 0 {
			i, r.readings = len(r.readings), append(r.readings, reading{signal: v.Signal, aggregation: aggregationOf(v.Signal)})
		}
		r.readings[i].add(v.Number)
	}
	r.newest, r.newest.Values = *e, nil
}

// hasNonFinite reports whether a step has a value that is not finite.
func hasNonFinite(e *event.Event) bool {
	return e.Type == event.TypeStep && slices.ContainsFunc(e.Values, func(v event.Value) bool { return math.IsNaN(v.Number) || math.IsInf(v.Number, 0) })
}
