package detectors

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Job judges one run. The engine fills in the Job and Attempt of its findings, and ends
// those still open when the run ends.
type Job struct {
	Run    lifecycle
	Limits event.Limits
	// SDK and Log are the two ways in which a job speaks. Once the SDK has stepped, its steps win.
	SDK, Log reporter
	GPUs     activity
	Hosts    map[string]*hostLoad

	Stall      stall
	Crash      crash
	Idle       idleness
	Model      model
	Starvation starvation
}

// pass is what the detectors need while they judge one event or tick.
type pass struct {
	*Settings
	limits *event.Limits
	report Report
	// now is the service's clock.
	now instant
}

func (j *Job) pass(s *Settings, now instant, report Report) *pass {
	return &pass{Settings: s, limits: &j.Limits, report: report, now: now}
}

// Observe takes the run's job, step, heartbeat and error events, its ActionLimit commands, and the device
// events of the GPUs that it holds and of its nodes' other devices. It returns false for a step or
// heartbeat that it dropped for being older than the last of its series.
func (j *Job) Observe(s *Settings, e *event.Event, report Report) bool {
	at := instantOf(e.Time)
	p := j.pass(s, instantOf(e.Arrived), report)
	if p.now == 0 {
		p.now = at
	}
	switch {
	case e.Type == event.TypeJob && e.Spec != nil:
		j.observeState(p, e, at)
	case e.Type == event.TypeCommand && e.Command != nil && e.Command.Action == event.ActionLimit:
		j.Limits = j.Limits.With(e.Command.Limits)
	case e.Type == event.TypeError:
		j.observeError(p, e, at)
	case e.Type == event.TypeHealth && e.Job != "":
		j.observeHealth(p, e)
	case j.Run.over(at):
		// What is stamped after the end, such as a last flush of the log, says nothing of the run.
	case e.Type == event.TypeStep:
		return j.observeStep(p, e, at)
	case e.Type == event.TypeHeartbeat:
		return j.observeHeartbeat(p, e, at)
	case e.Type == event.TypeDevice && at != 0:
		j.observeDevice(p, e, at)
	}
	return true
}

// Tick judges what has stopped arriving. It also lets out the verdicts that were
// waiting in case another stream had more to say; their times stay the job's own.
func (j *Job) Tick(s *Settings, t event.Tick, report Report) {
	p := j.pass(s, instantOf(t.Now), report)
	j.Run.Unpolled = t.SchedulerDown
	j.tickCrash(p)
	if j.Run.Ended {
		return
	}
	j.tickStall(p)
	j.Model.Ranks.settle(p)
	j.judgeTelemetry(p, instantOf(t.Since))
	for _, a := range j.alarms() {
		if a.open() && !p.judges(a.Finding.Kind) {
			a.close(p, j.latest())
		}
	}
}

// End judges what was waiting for more events, when the input or the run has ended.
// That nothing more came is no evidence of a stall.
func (j *Job) End(s *Settings, report Report) { j.conclude(j.pass(s, 0, report)) }

func (j *Job) conclude(p *pass) {
	j.releaseStall(p)
	j.Model.conclude(p)
	j.concludeCrash(p)
}

func (j *Job) alarms() []*alarm {
	return append(j.Model.alarms(), &j.Stall.Alarm, &j.Crash.Alarm, &j.Idle.Alarm, &j.SDK.Lost, &j.Log.Lost)
}

func (j *Job) observeStep(p *pass, e *event.Event, at instant) bool {
	from := j.reporterOf(e)
	r := from.rank(e)
	if at != 0 && at < r.Last.At {
		return false
	}
	from.hear(p, r, at)
	watch := &from.voice(r).Watch
	unbroken := watch.see(at, p.hiccup()) && !watch.brokeBetween(from.Pace.Last.At, at)
	if e.PlannedSteps > 0 {
		from.Pace.Planned = e.PlannedSteps
	}
	rec := recordOf(e, r, at)
	if rec.advanced {
		j.advance(p, from, r, &rec, unbroken)
	}
	if e.Phase != "" {
		j.enterPhase(from, from.voice(r), e.Phase, at)
	}
	if from == j.stepper() {
		j.observeModel(p, from, r, &rec)
		j.judgeStorage(p, e)
	}
	return true
}

// advance takes a step whose number has changed for its rank.
func (j *Job) advance(p *pass, from *reporter, r *rankState, rec *record, unbroken bool) {
	firstOfSDK := from == &j.SDK && !from.stepped()
	r.Last, r.Stack, r.Doing = rec.moment, "", doingUnknown
	if rec.At == 0 || rec.At >= from.Pace.Last.At {
		j.stepAfterError(p, from, rec)
		stalled := j.endStall(p, from, rec.moment)
		if unbroken && j.Run.Resumed <= from.Pace.Last.At && !j.phase().long() {
			j.learnGap(p, from, rec.moment, stalled)
		}
		from.Pace.advance(rec)
	}
	if voice := from.voice(r); rec.At == 0 || rec.At >= voice.PhaseAt {
		from.setPhase(voice, phaseTrain, rec.At)
	}
	if firstOfSDK {
		j.Model.restart()
	}
}

func (j *Job) observeHeartbeat(p *pass, e *event.Event, at instant) bool {
	from := j.reporterOf(e)
	r := from.voice(from.rank(e))
	if at != 0 && at < r.Watch.Beat {
		return false
	}
	from.hear(p, r, at)
	fresh := from == &j.SDK || from.poll(e, r, at)
	if e.Phase != "" {
		j.enterPhase(from, r, e.Phase, at)
	}
	if !fresh || at == 0 {
		return true
	}
	from.Beats = true
	r.Watch.beat(at, p.hiccup())
	if e.Text != "" {
		from.keepStack(r, e.Text)
	}
	j.beatAfterError(p, from, r, at)
	by := byLog
	if from == &j.SDK {
		if by = bySDK; !r.Last.Stepped && from.stepped() {
			by = byBystander
		}
	}
	j.testify(p, witness{By: by, Since: r.Watch.Since, At: at})
	return true
}

func (j *Job) observeDevice(p *pass, e *event.Event, at instant) {
	switch e.Family() {
	case event.FamilyGPU:
		j.observeGPU(p, e, at)
	case event.FamilyNetwork:
		j.GPUs.observeTraffic(e, at)
	case event.FamilyNode:
		j.observeHost(e, at)
	case event.FamilyStorage:
		j.GPUs.observeWrites(e, at)
		j.judgeStorage(p, e)
	}
}

func (j *Job) judgeStorage(p *pass, e *event.Event) {
	if !slices.Contains(j.Limits.Ignore, event.StorageSlow) {
		j.Starvation.observe(&p.Device.StorageSlow, e, p.report)
	}
}

func (j *Job) reporterOf(e *event.Event) *reporter {
	if e.Source == event.SourceSDK || e.Source == "" {
		return &j.SDK
	}
	j.Log.OneVoice = true
	return &j.Log
}

// stepper is the reporter whose steps count. It has none until the job has stepped.
func (j *Job) stepper() *reporter {
	if j.Log.stepped() && !j.SDK.stepped() {
		return &j.Log
	}
	return &j.SDK
}

// latest is the newest time at which the job was heard from.
func (j *Job) latest() instant { return max(j.SDK.Seen, j.Log.Seen, j.GPUs.Seen) }

// Progress is how far a run has come, and how jobwatch knows.
type Progress struct {
	// LastStep is nil until a step has been seen.
	LastStep *int64      `json:"last_step,omitempty"`
	Phase    event.Phase `json:"phase,omitempty"`
	// SDK, Log and GPUs say which witnesses have been heard from.
	SDK  bool `json:"sdk,omitempty"`
	Log  bool `json:"log,omitempty"`
	GPUs bool `json:"gpus,omitempty"`
}

// Progress describes the run for messages and pages.
func (j *Job) Progress() Progress {
	return Progress{
		LastStep: j.stepper().Pace.Last.step(), Phase: j.phase().name(),
		SDK: len(j.SDK.Ranks) > 0, Log: len(j.Log.Ranks) > 0, GPUs: len(j.GPUs.Held) > 0,
	}
}
