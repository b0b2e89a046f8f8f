package engine

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/curves"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// summarise adds an event that the detectors have just read to the run's curves. It reports whether that is reason
// to publish the run, which a step is in any case.
func (w *jobWatcher) summarise(u *run.Update, ev *event.Event) (news bool) {
	known := &w.Detectors.Run
	switch {
	case u.GPU != nil:
		return w.Curves.AddGPU(ev.Time.Unix(), u.Utilization) || known.Ended
	case ev.Type != event.TypeStep || ev.Time.IsZero():
	case u.Step.Stepped && u.From == known.Lead():
		s := &u.Step
		w.Curves.AddStep(curves.Step{
			Event: ev, At: ev.Time.Unix(), Seconds: s.Seconds, Timing: timingOf(s, &u.From.Pace), Newest: s.Newest, NewStage: s.NewStage, FromSDK: s.FromSDK,
		})
	case flushed(known, ev):
		fromSDK := ev.Source == event.SourceSDK || ev.Source == ""
		w.Curves.AddStep(curves.Step{Event: ev, At: known.EndedAt.Time().Unix(), Newest: true, FromSDK: fromSDK})
	}
	return false
}

func timingOf(s *run.Step, pace *run.Pace) curves.Timing {
	switch {
	case s.Timed:
		return curves.ByJob
	case !s.Previous.Stepped || s.Step <= s.Previous.Step || pace.Batches <= 1:
		return curves.Untimed
	case 4*pace.Records > 5*pace.Batches:
		return curves.InBursts
	}
	return curves.ByClock
}

// flushed reports whether a step counts although it is stamped after the run's end. A log's does not if the SDK has stepped.
func flushed(known *run.Run, step *event.Event) bool {
	return known.Over(stats.InstantOf(step.Time)) && (step.Source != event.SourceLog || !known.SDK.Stepped()) && !known.Ignores(step)
}

// curvesOf is a run's summary, with nothing of the attempt after it.
func (e *Engine) curvesOf(w *jobWatcher) curves.Summary {
	if run := e.Timeline.Run(w.Run); run != nil && run.State.Interrupted() {
		return w.Curves.WithoutRerun(run.Ended.Unix())
	}
	return w.Curves
}

// RecallCurves gives a rebuilt engine the curves that were stored with a run that it has been told of.
func (e *Engine) RecallCurves(stored *Job) {
	summary, err := stored.Curves.Unpack()
	if run := e.Timeline.Find(stored.Job, stored.Attempt, time.Time{}); run != nil && err == nil && !summary.IsZero() {
		e.job(run).Curves = summary
	}
}

// KeepCurves takes over the curves of an earlier copy of the same run, where those show more. The engine drops a run's
// curves with its detectors, so an event that comes after that publishes the run with none, or with those of a moment.
func (j *Job) KeepCurves(earlier *Job) {
	if j.Curves == nil || earlier.Over() && !j.Curves.Covers(earlier.Curves) {
		j.Curves = earlier.Curves
	}
}
