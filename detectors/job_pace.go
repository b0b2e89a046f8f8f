package detectors

import (
	"cmp"
	"time"
)

// pace is how a job's steps come, over all its ranks.
type pace struct {
	Last moment
	// Before is the time of the step before Last, and Fresh when Last's number was first reported.
	Before, Fresh   instant
	Stride, Planned int64
	Records         int
	// Typical is the recent time between logged steps, and StepTime the last that the job gave itself.
	Typical, StepTime time.Duration

	// Longest holds the longest normal gaps of this period, which began at Period, and of the one before.
	Longest [2]time.Duration
	Period  instant
	// WarmUp is the longest gap between the first steps, which may hold a compilation.
	WarmUp time.Duration
	// Pause is the last gap that was too long to be normal.
	Pause time.Duration

	// Steps that come together are a batch. The first, at Began, spanned BurstSteps.
	Batches        int
	Began, BatchAt instant
	BurstSteps     int64
}

const (
	// paceRecords is how many steps show a job's pace. Before that it is still starting.
	paceRecords = 3
	warmRecords = 10
	gapMemory   = 12 * time.Hour
	batchSpread = 50 * time.Millisecond
)

func (c *pace) advance(rec *record) {
	if !c.Last.Stepped || rec.Step != c.Last.Step {
		c.Records++
		if c.Last.Stepped && rec.Step > c.Last.Step {
			c.Stride = rec.Step - c.Last.Step
		}
		if gap := rec.At.since(c.Fresh); c.Fresh != 0 && gap > time.Millisecond {
			c.Typical = (cmp.Or(c.Typical, gap) + min(gap, 2*cmp.Or(c.Typical, gap))) / 2
		}
		c.Before, c.Fresh = c.Fresh, cmp.Or(rec.At, c.Fresh)
		if rec.At.since(c.BatchAt) >= batchSpread {
			c.Batches++
			c.Began, c.BatchAt = cmp.Or(c.Began, rec.At), rec.At
		} else if c.Batches == 1 {
			c.BurstSteps += min(c.Stride, 1e6)
		}
	}
	if rec.timed {
		c.StepTime = time.Duration(rec.seconds * float64(time.Second))
	}
	c.Last = rec.moment
}

// couldEndBy reports whether the last planned step may have been made before then, and gone unheard.
func (c *pace) couldEndBy(at instant) bool {
	left := float64(c.Planned-c.Last.Step) / float64(max(c.Stride, 1))
	return c.Planned > 0 && c.Typical > 0 && at > c.Last.At && 0.8*left*c.Typical.Seconds() <= at.since(c.Last.At).Seconds()
}

// buffered reports whether steps come many at a time.
func (c *pace) buffered() bool { return c.Records >= paceRecords*c.Batches }

func (c *pace) learn(gap time.Duration, at instant) {
	if c.Records < paceRecords {
		c.WarmUp = max(c.WarmUp, gap)
		return
	}
	if at.since(c.Period) > gapMemory {
		c.Longest, c.Period = [2]time.Duration{0, c.Longest[0]}, at
	}
	c.Longest[0] = max(c.Longest[0], gap)
}

// normalGap is the longest gap between steps that is normal for the job, once that is known.
func (j *Job) normalGap(p *pass, r *reporter) (gap time.Duration, known bool) {
	c := &r.Pace
	gap, known = max(c.Longest[0], c.Longest[1], c.StepTime), c.Records >= paceRecords && c.Last.At != 0
	if c.Records < warmRecords {
		gap = max(gap, c.WarmUp)
	}
	chosen := p.minSilence() > 0
	if c.BurstSteps < paceRecords-1 || c.Batches > 2 || c.Batches > 1 && chosen {
		return gap, known
	}
	// The steps so far came in a burst, as buffered output does, and the next may take as long to fill.
	const bufferBytes = 4096
	fill := c.Began.since(cmp.Or(r.First, c.Began))
	if j.Run.Started != 0 {
		fill = max(fill, c.Began.since(j.Run.Started))
	}
	longest := p.phaseLimit(phaseStartup) / 3
	if j.GPUs.Worked > c.Last.At {
		longest = gapMemory
	}
	switch {
	case r.Polls.Chunk > 0 && r.Polls.Chunk < bufferBytes:
	case c.StepTime > 0:
		gap = max(gap, time.Duration(min(float64(c.BurstSteps+1)*float64(c.StepTime), float64(longest))))
	case fill > 0:
		gap = max(gap, min(fill, longest))
	default:
		known = known && (chosen || c.Batches > 1)
	}
	return gap, known
}

// learnGap takes the gap before a step. One that was, or could have been, a stall is normal only
// if the job has made its steps meanwhile and logs fewer of them, or if such a pause came before.
func (j *Job) learnGap(p *pass, r *reporter, next moment, stalled bool) {
	c := &r.Pace
	if next.At == 0 || c.Last.At == 0 {
		return
	}
	gap := next.At.since(max(c.Last.At, j.phaseChanged()))
	if gap <= c.Longest[0] && !stalled {
		return
	}
	by := bySDK
	if r == &j.Log {
		by = byLog
	}
	if normal, known := j.normalGap(p, r); stalled || known && gap >= p.silenceLimit(by, normal) {
		strides := float64(next.Step-c.Last.Step) / float64(max(c.Stride, 1))
		sparser := strides > 1 && float64(gap) <= 2*strides*float64(c.Typical)
		recurs := (gap - c.Pause).Abs() <= gap/4
		if c.Pause = gap; !sparser && !recurs {
			return
		}
	}
	c.learn(gap, next.At)
}
