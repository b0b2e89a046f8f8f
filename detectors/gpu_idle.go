package detectors

import (
	"cmp"
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// idleness is the state of gpu_idle.
type idleness struct {
	Alarm alarm
	// Counted is when all the job's GPUs were last gone through, and Unused how many were idle then.
	Counted instant
	Unused  int
	// Woke is when a GPU was last put to use after a long rest.
	Woke instant
}

func (j *Job) judgeIdle(p *pass, g *heldGPU, at instant) {
	idle := &j.Idle
	resumed, running := j.Run.runningSince(at)
	if g.Use != useIdle || !running {
		if g.IdleSince != 0 && at.since(g.IdleSince) >= p.Job.GPUIdle.After {
			idle.Woke = at
		}
		g.IdleSince = 0
	} else {
		g.IdleSince = max(cmp.Or(g.IdleSince, at), g.Watch.Since, resumed)
	}
	limit := p.Job.GPUIdle.After
	if idle.Alarm.open() {
		if at.since(idle.Counted) < 20*time.Second {
			return
		}
	} else {
		if g.IdleSince == 0 || at.since(g.IdleSince) < limit || j.Stall.Alarm.open() || j.Crash.Alarm.open() || !p.judges(event.GPUIdle) {
			return
		}
		// A phase that the SDK has announced has its own limit, under training_stalled.
		if ph := j.phase(); ph.long() && j.SDK.Beats && at.since(g.IdleSince) < p.phaseLimit(ph) {
			return
		}
		if j.startingUp(at) && at.since(g.IdleSince) < p.phaseLimit(phaseStartup) {
			return
		}
	}

	var longest *heldGPU
	held, unused := 0, 0
	for _, gpus := range j.GPUs.Held {
		for _, other := range gpus {
			// The others' samples of this round may be still to come.
			if held++; other.IdleSince != 0 && other.Watch.Seen.since(other.IdleSince) >= limit-limit/10 {
				if unused++; longest == nil || other.IdleSince < longest.IdleSince {
					longest = other
				}
			}
		}
	}
	// A count that was taken in the middle of a round may be about to change again.
	steady := unused == idle.Unused
	idle.Counted, idle.Unused = at, unused
	switch {
	case unused == 0:
		idle.Alarm.close(p, cmp.Or(idle.Woke, at))
	case !idle.Alarm.open():
		idle.Alarm.raise(p, describeIdle(longest, unused, held, at), moment{At: longest.IdleSince}, moment{At: at})
	case steady && int64(unused) != idle.Alarm.Finding.Count:
		idle.Alarm.update(p, describeIdle(longest, unused, held, at))
	}
}

// startingUp reports whether a job that has yet to step, or to work its GPUs, is still writing to its log.
func (j *Job) startingUp(at instant) bool {
	const lately = 15 * time.Minute
	return !j.stepper().stepped() && !j.GPUs.WasUsed && at.since(j.Log.Polls.Grew) < lately && j.Log.Polls.Grew > j.Log.First
}

func describeIdle(longest *heldGPU, unused, held int, at instant) event.Finding {
	f := event.Finding{
		Kind: event.GPUIdle, Severity: event.Warning, Signal: event.GPUUtilization,
		Waste: float64(unused) / float64(held), Count: int64(unused),
	}
	which := fmt.Sprintf("%d of its %d GPUs", unused, held)
	switch unused {
	case 1:
		f.Node, f.Device, f.Family = longest.Node, longest.Device, event.FamilyGPU
		which = fmt.Sprintf("GPU %s on %s", longest.Device, longest.Node)
	case held:
		which = fmt.Sprintf("its %d GPUs", held)
	}
	length := inWords(at.since(longest.IdleSince))
	f.Headline = fmt.Sprintf("has left %s unused for %s", which, length)
	f.Summary = fmt.Sprintf("The utilisation of %s has been under %.0f%% in every sample for %s.", which, 100*idleUtilization, length)
	return f
}
