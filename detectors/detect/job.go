package detect

import (
	"cmp"
	"maps"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Job judges one run. The engine fills in the Job and Attempt of its findings, and alerting ends
// those still open when the run ends. Its zero value is ready.
type Job struct {
	Subject
	Run run.Run `cbor:"run,omitzero"`
	// Concluded is set from an End until the next event, so that a run is ended once.
	Concluded bool `cbor:"concluded,omitzero"`
	// Rules are the owner's, as they were at its last report.
	Rules []event.Rule `cbor:"rules,omitzero"`

	// set is the one in force, and own the one that Use gave.
	set, own *Set
}

// Restore finishes reading a job that was stored. It drops the state of kinds that the set lacks.
func (j *Job) Restore(set *Set) error {
	return j.equip(cmp.Or(j.own, set), Runs|Steps, j.unjudged(set))
}

// enter makes the run the check's subject, and puts the check's set and the job's own limits in force.
func (j *Job) enter(c *Check) {
	c.subject, c.Node, c.Device, c.Run = &j.Subject, nil, nil, &j.Run
	c.Feed, c.Gap = 0, max(stats.LeastGap, 3*j.Run.Lead().Pace.Typical)
	c.Rules = j.Rules
	c.Reset()
	if set := cmp.Or(j.own, c.set); j.set != set {
		j.set, j.Run.Patience, j.Run.Chosen = set, set.patience.With(j.Run.Limits), set.chosen.With(j.Run.Limits)
		c.adoptSet(set, &c.Findings, Runs|Steps, j.unjudged(set), j.Run.LastHeard())
	}
}

// Observe takes the events of the scope Runs, and the run's ActionLimit commands. It returns false
// for a step or heartbeat that it dropped for being older than the last of its series.
func (j *Job) Observe(c *Check, e *event.Event) bool {
	j.Concluded = false
	c.begin(e)
	if e.Type == event.TypeCommand {
		j.Run.Limits, j.set = j.Run.Limits.With(e.Command.Limits), nil
		j.enter(c)
		return true
	}
	j.enter(c)
	switch e.Type {
	case event.TypeJob:
		if j.Run.StartsAgain(e.Spec, c.At) {
			j.startAgain(c)
		}
	case event.TypeStep, event.TypeHeartbeat, event.TypeDevice, event.TypeProcesses, event.TypeStacks:
		// What is stamped after the end, such as a last flush of the log, says nothing of the run.
		if j.Run.Over(c.At) || j.Run.Ignores(e) || e.Type == event.TypeDevice && c.At == 0 {
			return true
		}
	}
	if !j.Run.Read(&c.Update, e, c.At, c.Now) {
		return false
	}
	if c.Step.Newest || c.GPU != nil || e.Type == event.TypeJob {
		j.preview(c)
	}
	if c.Step.NewStage && c.From == j.Run.Lead() {
		j.endStage(c)
	}
	j.Run.Count(&c.Update, e, c.At, c.Now, e.Phase != "" && c.Shows(event.Stalled))
	switch {
	case e.Type == event.TypeJob && e.Spec.State.Ended():
		j.observeEnd(c)
	case e.Type == event.TypeStep && c.From == j.Run.Lead():
		c.observe(Runs | Steps)
	default:
		c.observe(Runs)
	}
	return true
}

func (j *Job) preview(c *Check) {
	for _, d := range j.Detectors {
		if d.maker.previews {
			c.kind = d.maker.name
			d.Detector.(Previewer).Preview(c)
		}
	}
}

// endStage starts the detectors of steps afresh, since baselines belong to a stage.
func (j *Job) endStage(c *Check) {
	for i, d := range j.Detectors {
		if d.maker.scope != Steps {
			continue
		}
		c.kind = d.maker.name
		if ender, ok := d.Detector.(Ender); ok {
			ender.End(c)
		}
		c.endAll(j.Run.LastStep().At, event.EndingStageEnded)
		j.Detectors[i].Detector = d.maker.create()
		d.maker.configure(j.Detectors[i].Detector)
	}
}

// observeEnd lets each detector finish before the next hears of the end, so that a crash is reported after what led to it.
func (j *Job) observeEnd(c *Check) {
	for _, d := range j.Detectors {
		c.kind = d.maker.name
		if d.maker.scope&Runs != 0 {
			d.Observe(c)
		}
		if ender, ok := d.Detector.(Ender); ok {
			ender.End(c)
		}
	}
	j.Concluded = true
}

func (j *Job) startAgain(c *Check) {
	for _, c.kind = range slices.Sorted(maps.Keys(j.Alarms)) {
		c.endAll(j.Run.EndedAt, "")
	}
	*j = Job{Run: run.Run{Limits: j.Run.Limits}, Rules: j.Rules, own: j.own}
	j.enter(c)
}

// Tick judges what has stopped arriving. It also lets out the verdicts that were
// waiting in case another stream had more to say; their times stay the job's own.
func (j *Job) Tick(c *Check, tick event.Tick) {
	c.beginTick(tick)
	j.enter(c)
	j.Run.Unpolled = tick.SchedulerDown
	if !j.Run.Ended {
		each(c, Ticker.Tick)
	}
}

// End judges what was waiting for more events, when the input or the run has ended.
func (j *Job) End(c *Check) {
	c.begin(nil)
	j.enter(c)
	each(c, Ender.End)
	j.Concluded = true
}
