package history

import (
	"math"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// fold is how a minute's readings of one signal become one.
type fold uint8

const (
	mean fold = iota
	last
	least
	most
	anyBit
)

// foldOf keeps what detectors need: a counter's last value, and the worst of a state.
func foldOf(s event.Signal) fold {
	switch s {
	case event.GPUThrottleReasons:
		return anyBit
	case event.NetLinkUp, event.NetLinkRate, event.NodeFanOK, event.NodePowerSupplyOK, event.NodeRAIDActiveDisks:
		return least
	case event.GPUMissing, event.GPURemapPending, event.GPURemapFailed, event.NetSaturated, event.FSProbe,
		event.FSReadOnly, event.StepSkipped, event.GPUPCIeWidth, event.GPUPCIeGeneration:
		return most
	case event.GPULastXid, event.GPUMinor, event.GPUPowerLimit, event.GPUMaxSMClock, event.FSLocal, event.FSSize,
		event.FSInodes, event.NodeRAIDDisks, event.BatchSize:
		return last
	}
	if s.Counter() {
		return last
	}
	return mean
}

type reading struct {
	signal event.Signal
	fold   fold
	value  float64
	count  int
}

func (r *reading) add(v float64) {
	r.count++
	switch {
	case r.count == 1 || r.fold == last:
		r.value = v
	case r.fold == mean:
		r.value += (v - r.value) / float64(r.count)
	case r.fold == least:
		r.value = min(r.value, v)
	case r.fold == most:
		r.value = max(r.value, v)
	case r.fold == anyBit:
		r.value = float64(uint64(r.value) | uint64(v))
	}
}

// rollup is what one device or rank has said in one minute, under one owner and in one phase.
type rollup struct {
	// newest has no Values.
	newest   event.Event
	owner    owner
	readings []reading
	samples  int
	broken   bool
}

// owner is the job that a point is tagged with.
type owner struct{ job, account string }

func (r *rollup) takes(e *event.Event, o owner) bool {
	return e.Time.Truncate(time.Minute).Equal(r.newest.Time.Truncate(time.Minute)) && o == r.owner &&
		e.Phase == r.newest.Phase && isBroken(e) == r.broken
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
			i, r.readings = len(r.readings), append(r.readings, reading{signal: v.Signal, fold: foldOf(v.Signal)})
		}
		r.readings[i].add(v.Number)
	}
	r.newest, r.newest.Values = *e, nil
}

// isBroken reports whether a step has a value that is not finite.
func isBroken(e *event.Event) bool {
	return e.Type == event.TypeStep && slices.ContainsFunc(e.Values, func(v event.Value) bool { return math.IsNaN(v.Number) || math.IsInf(v.Number, 0) })
}
