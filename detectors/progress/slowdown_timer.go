package progress

import (
	"cmp"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// stepTimer turns logged steps into samples of their time. Fast steps are pooled into samples of about a second.
type stepTimer struct {
	Records int `cbor:"records,omitzero"`
	// Anchor is where the clock was last read, for a job that does not time its steps.
	Anchor stats.Moment `cbor:"anchor,omitzero"`
	// Coarse is set once two steps have borne the same time.
	Coarse bool `cbor:"coarse,omitzero"`
	// Batch is the first batch size, and Ramp how many times that the present one is.
	Batch float64    `cbor:"batch,omitzero"`
	Ramp  float64    `cbor:"ramp,omitzero"`
	Pool  stepSample `cbor:"pool,omitzero"`
}

// stepSample is the mean of some records, which cover Span seconds and Steps steps from From.
type stepSample struct {
	From    stats.Moment `cbor:"from,omitzero"`
	Seconds float64      `cbor:"seconds,omitzero"`
	Wait    float64      `cbor:"wait,omitzero"`
	Span    float64      `cbor:"span,omitzero"`
	Records int          `cbor:"records,omitzero"`
	Steps   int64        `cbor:"steps,omitzero"`
}

func (t *stepTimer) ramp() float64 { return max(t.Ramp, 1) }

// sample returns the sample that the step completes, if any.
func (t *stepTimer) sample(from *run.Reporter, step *run.Step) (stepSample, bool) {
	next, ok := t.measure(from, step)
	t.Records++
	if !ok || t.Records <= warmUpRecords || step.Skipped {
		return stepSample{}, false
	}
	pool := &t.Pool
	pool.From, pool.Records = cmp.Or(pool.From, next.From), pool.Records+1
	pool.Seconds += (next.Seconds - pool.Seconds) / float64(pool.Records)
	pool.Wait += (next.Wait - pool.Wait) / float64(pool.Records)
	pool.Span, pool.Steps = pool.Span+next.Span, pool.Steps+next.Steps
	if pool.Span < 0.75 {
		return stepSample{}, false
	}
	next, *pool = *pool, stepSample{}
	return next, true
}

// measure times a step, per sample of the first batch size where the batch has grown.
func (t *stepTimer) measure(from *run.Reporter, step *run.Step) (stepSample, bool) {
	if batch, _ := step.Values.Get(event.BatchSize); batch > 0 {
		t.Batch = cmp.Or(t.Batch, batch)
		t.Ramp = batch / t.Batch
	}
	anchor := t.Anchor
	steps, elapsed, clocked := max(step.Step-anchor.Step, 1), step.At.Since(anchor.At), anchor.At != 0 && step.At != 0
	sample := stepSample{From: step.WithTime(cmp.Or(anchor.At, step.At)), Seconds: step.Seconds, Steps: steps}
	if !step.Timed && !clocked {
		t.Anchor = step.Moment
		return sample, false
	}
	if !step.Timed {
		t.Coarse = t.Coarse || step.At == step.Previous.At
		if elapsed <= 0 || elapsed < 15*t.resolution(from, step) || step.At == step.Previous.At {
			return sample, false
		}
		sample.Seconds = elapsed.Seconds() / float64(steps)
	}
	t.Anchor, sample.Span = step.Moment, sample.Seconds*float64(steps)
	if clocked && elapsed > 0 {
		sample.Span = min(elapsed.Seconds(), 3*sample.Span)
	}
	if clocked && sample.Span < elapsed.Seconds() {
		// A pause or an outage before this record is no part of it.
		sample.From.At = step.At.Add(-time.Duration(sample.Span * float64(time.Second)))
	}
	sample.Seconds /= t.ramp()
	sample.Wait, _ = step.Values.Get(event.DataWaitSeconds)
	return sample, anchor.Stepped
}

// resolution is that of the steps' times. Those that are a poll's, or rounded, measure well only over many of their ticks.
func (t *stepTimer) resolution(from *run.Reporter, step *run.Step) (tick time.Duration) {
	if t.Coarse {
		tick = time.Second
	}
	if from.OneVoice && from.Beats && !from.Polls.OwnClock {
		tick = max(tick, from.Voice(step.Rank).Watch.Every)
	}
	return tick
}
