package run

import (
	"cmp"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
)

// Pace is how a job's steps come, over all its ranks.
type Pace struct {
	Last stats.Moment `cbor:"last,omitzero"`
	// Before is the time of the step before Last, and Fresh when Last's number was first reported.
	Before  stats.Instant `cbor:"before,omitzero"`
	Fresh   stats.Instant `cbor:"fresh,omitzero"`
	Stride  int64         `cbor:"stride,omitzero"`
	Planned int64         `cbor:"planned,omitzero"`
	Records int           `cbor:"records,omitzero"`
	// Typical is the recent time between logged steps, and StepTime the last that the job gave itself.
	Typical  time.Duration `cbor:"typical,omitzero"`
	StepTime time.Duration `cbor:"step_time,omitzero"`
	// Longest holds the longest normal gaps of this period, which began at Period, and of the one before.
	Longest [2]time.Duration `cbor:"longest,omitzero"`
	Period  stats.Instant    `cbor:"period,omitzero"`
	// Steady is the step from which the average pace is taken: the first after the warm-up, a suspension or a step back.
	Steady stats.Moment `cbor:"steady,omitzero"`
	// Doubtful is set while the average pace may be that of a warm-up, or the recent pace would meet the deadline.
	Doubtful bool `cbor:"doubtful,omitzero"`
	// WarmUp is the longest gap between the first steps, which may hold a compilation.
	WarmUp time.Duration `cbor:"warm_up,omitzero"`
	// Pause is the last gap that was too long to be normal.
	Pause time.Duration `cbor:"pause,omitzero"`
	// Steps that come together are a batch. The first, at Began, spanned BurstSteps.
	Batches    int           `cbor:"batches,omitzero"`
	Began      stats.Instant `cbor:"began,omitzero"`
	BatchAt    stats.Instant `cbor:"batch_at,omitzero"`
	BurstSteps int64         `cbor:"burst_steps,omitzero"`
}

const (
	// paceRecords is how many steps show a job's pace. Before that it is still starting.
	paceRecords = 3
	warmRecords = 10
	gapMemory   = 12 * time.Hour
	batchSpread = 50 * time.Millisecond
	// bufferBytes is the least that a program holds back of its output.
	bufferBytes = 4096
)

func (p *Pace) advance(s *Step) {
	if !s.Repeats(p.Last) {
		p.Records++
		if p.Last.Stepped && s.Step > p.Last.Step {
			p.Stride = s.Step - p.Last.Step
		}
		if gap := s.At.Since(p.Fresh); p.Fresh != 0 && gap > time.Millisecond {
			p.Typical = (cmp.Or(p.Typical, gap) + min(gap, 2*cmp.Or(p.Typical, gap))) / 2
		}
		p.Before, p.Fresh = p.Fresh, cmp.Or(s.At, p.Fresh)
		if s.At.Since(p.BatchAt) >= batchSpread {
			p.Batches++
			p.Began, p.BatchAt = cmp.Or(p.Began, s.At), s.At
		} else if p.Batches == 1 {
			p.BurstSteps += min(p.Stride, 1e6)
		}
	}
	if s.Timed {
		p.StepTime = time.Duration(s.Seconds * float64(time.Second))
	}
	p.Last = s.Moment
}

// ExpectedEnd is when the stage will make its last planned step, at its average pace since an earlier step,
// pauses included. It is zero if that is unknown.
func (r *Run) ExpectedEnd(since stats.Moment) stats.Instant {
	last, planned := r.LastStep(), r.Planned()
	if since.At == 0 || last.At <= since.At || last.Step <= since.Step || last.Step >= planned || r.Lead().Stage.Uneven {
		return 0
	}
	const century = 100 * 365 * 24 * time.Hour
	perStep := float64(last.At.Since(since.At)) / float64(last.Step-since.Step)
	return last.At.Add(time.Duration(min(perStep*float64(planned-last.Step), float64(century))))
}

// Forecast is the expected end that people are shown. One past the deadline is withheld while it is in doubt.
func (r *Run) Forecast() stats.Instant {
	pace := &r.Lead().Pace
	if end := r.ExpectedEnd(pace.Steady); !pace.Doubtful || end <= r.Deadline {
		return end
	}
	return 0
}

// CouldEndBy reports whether the last planned step may have been made before then, and gone unheard.
func (p *Pace) CouldEndBy(at stats.Instant) bool {
	left := float64(p.Planned-p.Last.Step) / float64(max(p.Stride, 1))
	return p.Planned > 0 && p.Typical > 0 && at > p.Last.At && 0.8*left*p.Typical.Seconds() <= at.Since(p.Last.At).Seconds()
}

// Buffered reports whether steps come many at a time.
func (p *Pace) Buffered() bool { return p.Records >= paceRecords*p.Batches }

func (p *Pace) learn(gap time.Duration, at stats.Instant) {
	if p.Records < paceRecords {
		p.WarmUp = max(p.WarmUp, gap)
		return
	}
	if at.Since(p.Period) > gapMemory {
		p.Longest, p.Period = [2]time.Duration{0, p.Longest[0]}, at
	}
	p.Longest[0] = max(p.Longest[0], gap)
}

// NormalGap is the longest gap between a reporter's steps that is normal for the job, once that is known.
func (r *Run) NormalGap(from *Reporter) (gap time.Duration, known bool) {
	p := &from.Pace
	gap, known = max(p.Longest[0], p.Longest[1], p.StepTime), p.Records >= paceRecords && p.Last.At != 0
	if p.Records < warmRecords {
		gap = max(gap, p.WarmUp)
	}
	if from == &r.Log && r.Files.Lead {
		return max(gap, r.flushWait(p)), known
	}
	chosen := r.Patience.MinSilence > 0
	if p.BurstSteps < paceRecords-1 || p.Batches > 2 || p.Batches > 1 && chosen {
		return gap, known
	}

	// The steps so far came in a burst, as buffered output does, and the next may take as long to fill.
	fill := p.Began.Since(cmp.Or(from.First, p.Began))
	if r.Started != 0 {
		fill = max(fill, p.Began.Since(r.Started))
	}
	longest := r.Patience.Startup / 3
	if r.GPUs.Worked > p.Last.At {
		longest = gapMemory
	}
	switch {
	case from.Polls.Chunk > 0 && from.Polls.Chunk < bufferBytes:
	case p.StepTime > 0:
		gap = max(gap, time.Duration(min(float64(p.BurstSteps+1)*float64(p.StepTime), float64(longest))))
	case fill > 0:
		gap = max(gap, min(fill, longest))
	default:
		known = known && (chosen || p.Batches > 1)
	}
	return gap, known
}

// learnGap takes the gap before a step. One that is long enough to be a stall is learnt only if
// the job now logs fewer of its steps, or if a pause of that length came before.
func (r *Run) learnGap(from *Reporter, next *Step) {
	p := &from.Pace
	if next.At == 0 || p.Last.At == 0 {
		return
	}
	gap := next.At.Since(max(p.Last.At, r.PhaseChanged()))
	if gap <= p.Longest[0] && !next.EndsStall {
		return
	}
	if normal, known := r.NormalGap(from); next.EndsStall || known && gap >= r.Patience.Silence(normal, !next.FromSDK) {
		strides := float64(next.Step-p.Last.Step) / float64(max(p.Stride, 1))
		sparser := strides > 1 && float64(gap) <= 2*strides*float64(p.Typical)
		recurs := (gap - p.Pause).Abs() <= gap/4
		p.Pause = gap
		if !sparser && !recurs {
			return
		}
	}
	p.learn(gap, next.At)
}
