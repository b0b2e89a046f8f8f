package engine

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// site plays a scene as a server does: it answers each request in the next second.
type site struct {
	*Engine
	outcome
	requests []action.Request
	runs     map[string]Job
	// answer is the status that each request gets. With none, it is never answered.
	answer event.ActStatus
	// scheduler, if set, returns what a request that is done leads to.
	scheduler func(second int, r action.Request) []actor
	later     []actor
}

func newSite(s Settings) *site {
	return &site{Engine: New(s), answer: event.ActDone, runs: map[string]Job{}}
}

func (s *site) play(from, to int, actors ...actor) *site {
	for second := from; second < to; second++ {
		var events []event.Event
		add := func(e event.Event) {
			if e.Arrived = at(second); e.Time.IsZero() {
				e.Time = e.Arrived
			}
			events = append(events, e)
		}
		for _, act := range slices.Concat(actors, s.later) {
			act(second, add)
		}
		add(event.Event{Type: event.TypeTick})
		out := s.Apply(events)
		s.take(out)
		for _, job := range out.Jobs {
			s.runs[job.Key] = job
		}
		for _, r := range out.Actions {
			s.requests = append(s.requests, r)
			if s.answer != "" {
				note := map[event.ActStatus]string{event.ActFailed: "Invalid user id"}[s.answer]
				s.later = append(s.later, tells(second+1, "", event.Command{Action: event.ActionActed, ID: r.ID, Status: s.answer, Note: note}))
			}
			if s.scheduler != nil && s.answer == event.ActDone {
				s.later = append(s.later, s.scheduler(second, r)...)
			}
		}
	}
	return s
}

// acts lists what the incidents show, as "act target status".
func (o *outcome) acts() (acts []string) {
	for _, r := range o.records() {
		acts = append(acts, fmt.Sprint(r.Act, " ", r.Node+r.Run, " ", r.Status))
	}
	return acts
}

func (o *outcome) records() (records []event.ActRecord) {
	for _, i := range o.incidents {
		records = append(records, i.Actions...)
	}
	slices.SortFunc(records, func(a, b event.ActRecord) int {
		return strings.Compare(fmt.Sprint(a.At.Unix(), a.Node, a.ID), fmt.Sprint(b.At.Unix(), b.Node, b.ID))
	})
	return slices.CompactFunc(records, func(a, b event.ActRecord) bool { return a.ID == b.ID })
}

// want checks the acts shown, and that there was a request for each that was tried and for no other.
func (s *site) want(t *testing.T, acts ...string) *site {
	t.Helper()
	tried := slices.DeleteFunc(slices.Clone(acts), func(a string) bool { return strings.HasSuffix(a, "held") || strings.HasSuffix(a, "dry_run") })
	if got := s.acts(); !slices.Equal(got, acts) || len(s.requests) != len(tried) {
		t.Fatalf("got %q with %d requests, want %q: %v", got, len(s.requests), acts, s.records())
	}
	return s
}

func (s *site) because(t *testing.T, why string) {
	t.Helper()
	if records := s.records(); !strings.Contains(records[len(records)-1].Why, why) {
		t.Errorf("the reason is not %q: %v", why, records)
	}
}

func tells(second int, job string, c event.Command) actor {
	return once(second, event.Event{Type: event.TypeCommand, Job: job, Command: &c})
}

// try is one attempt of job 1 on n01, which steps each second and then hangs.
type try struct {
	attempt, start, steps int
	firstStep             int64
	choices               event.Choices
}

func on(kind event.Kind, act string) event.Choices {
	reaction, err := event.ParseReaction(kind, act)
	if err != nil {
		panic(err)
	}
	return event.Choices{On: []event.Reaction{reaction}}
}

func (r try) state(second int, state event.State) actor {
	spec := event.JobSpec{State: state, User: "u1", Started: at(r.start), Deadline: at(r.start + 7200), Nodes: map[string][]string{"n01": {"0", "1"}, "n02": {"0", "1"}}}
	return once(second, event.Event{Type: event.TypeJob, Job: "1", Attempt: r.attempt, Spec: &spec})
}

func (r try) actors() []actor {
	says := func(e event.Event) event.Event {
		e.Source, e.Job, e.Attempt = event.SourceSDK, "1", r.attempt
		return e
	}
	return []actor{
		r.state(r.start, event.StateRunning),
		once(r.start, says(event.Event{Type: event.TypeCommand, Command: &event.Command{Action: event.ActionChoose, Choices: r.choices}})),
		once(r.start+2, says(event.Event{Type: event.TypeHeartbeat, Checkpoint: "/ckpt/last.pt"})),
		every(1, r.start, r.start+r.steps, func(second int, add func(event.Event)) {
			add(says(event.Event{Type: event.TypeStep, Step: r.firstStep + int64(second-r.start), Values: event.Values{{Signal: event.Loss, Number: 2}}}))
		}),
		every(5, r.start, r.start+r.steps+200, func(_ int, add func(event.Event)) { add(says(event.Event{Type: event.TypeHeartbeat})) }),
	}
}

func hangs(choices event.Choices) []actor { return try{steps: 60, choices: choices}.actors() }

// requeues ends each attempt noisily, and starts the next, which gets gain steps further.
func requeues(choices event.Choices, gain int64) func(int, action.Request) []actor {
	return func(second int, r action.Request) []actor {
		old := try{attempt: r.Job.Attempt, start: int(r.Job.Started.Sub(start).Seconds())}
		next := try{attempt: old.attempt + 1, start: second + 20, steps: 60, firstStep: gain * int64(old.attempt+1), choices: choices}
		killed := event.Event{Type: event.TypeError, Source: event.SourceSDK, Job: "1", Attempt: old.attempt, Class: event.ClassException, Text: "RuntimeError: DataLoader worker is killed"}
		return append(next.actors(), once(second+1, killed), old.state(second+15, event.StateRequeued))
	}
}

func xid(second int, node string, code float64) actor {
	return once(second, event.Event{Type: event.TypeDevice, Source: "kernel", Node: node, Device: "0", Values: event.Values{{Signal: event.GPUXid, Number: code}}})
}

func TestAHungJobIsRequeuedWithOneMail(t *testing.T) {
	choices := on("training_stalled", "requeue")
	s := newSite(siteSettings())
	s.scheduler = func(second int, r action.Request) []actor {
		actors := requeues(choices, 50)(second, r)
		return append(actors[len(actors)-2:], try{attempt: 1, start: second + 20, steps: 1000}.actors()...)
	}
	s.play(0, 600, hangs(choices)...).want(t, "requeue 1/0 done")
	s.expect(t, "u1 opened training_stalled")
	m := message.Composer{Zone: time.UTC}.Compose(s.deliveries[0])
	if !strings.HasPrefix(m.Subject, "[Critical, requeued] Job 1") || !strings.Contains(m.News, "Job 1 was requeued, as its owner asked (restart 1 of at most 3). It can resume from /ckpt/last.pt.") {
		t.Errorf("%s: %s", m.Subject, m.News)
	}
	// Four GPUs had just under two hours left.
	if r, saved := s.requests[0], s.records()[0].GPUHoursSaved; r.Job.ID != "1" || r.Job.User != "u1" || r.Avoid != nil || saved < 7.5 || saved > 8 {
		t.Errorf("%+v saved %v", r, saved)
	}
	var incidents []incident.Incident
	for _, i := range s.incidents {
		incidents = append(incidents, i)
	}
	if a := new(s.runs["1/0"]).Explain(incidents, nil); a.Summary != "hung, and was requeued" || len(a.Actions) != 1 {
		t.Errorf("%+v", a)
	}
	if a := new(s.runs["1/1"]).Explain(incidents, nil); a.Summary != "has not ended" || len(a.Actions) != 1 {
		t.Errorf("the next attempt has %+v", a)
	}
}

func TestAQuickRestartsStepsDoNotEndTheHangOfTheAttemptBefore(t *testing.T) {
	s := newSite(siteSettings())
	s.scheduler = func(second int, _ action.Request) []actor {
		resumed := every(1, second+5, second+9, func(now int, add func(event.Event)) {
			add(event.Event{Type: event.TypeStep, Source: event.SourceLog, Job: "1", Step: int64(50 + now - second)})
		})
		return []actor{resumed, try{attempt: 1, start: second + 3}.state(second+9, event.StateRunning)}
	}
	hung := try{choices: on("training_stalled", "requeue")}.actors()[:2]
	s.play(0, 600, append(hung, logSteps("1", 1, 0, 100), logPolls("1", forever, growsUntil(100)))...).want(t, "requeue 1/0 done")
	s.expect(t, "u1 opened training_stalled")
	if last := *s.runs["1/0"].Progress.LastStep; last != 99 {
		t.Errorf("the hung attempt's last step is %d", last)
	}
}

func TestNothingActsUnasked(t *testing.T) {
	for name, choices := range map[string]event.Choices{
		"no choice": {}, "another kind": on("loss_nonfinite", "stop"), "none": on("training_stalled", "none"), "needs the process": on("training_stalled", "restart"),
	} {
		t.Run(name, func(t *testing.T) {
			newSite(siteSettings()).play(0, 250, append(hangs(choices), xid(200, "n07", 79))...).want(t).to("u1").expect(t, "u1 opened training_stalled")
		})
	}
}

func TestRestartsStopAtTheCapOrWithoutProgress(t *testing.T) {
	two := on("training_stalled", "requeue")
	two.MaxRestarts = new(2)
	for _, c := range []struct {
		choices  event.Choices
		gain     int64
		restarts int
		why      string
	}{
		{on("training_stalled", "requeue"), 50, 3, "3 restarts, which is its limit"},
		{two, 50, 2, "2 restarts"},
		{event.Choices{On: two.On, MaxRestarts: new(0)}, 50, 0, "allows no restart"},
		{on("training_stalled", "requeue"), 0, 1, "no progress since its last restart: it got to step 59, and had been at step 59 before"},
	} {
		s := newSite(siteSettings())
		s.scheduler = requeues(c.choices, c.gain)
		var want []string
		for attempt := range c.restarts {
			want = append(want, fmt.Sprintf("requeue 1/%d done", attempt))
		}
		s.play(0, 900, hangs(c.choices)...).want(t, append(want, fmt.Sprintf("requeue 1/%d held", c.restarts))...).because(t, c.why)
	}
}

func TestStepsAfterTheLossTurnedNaNAreNoProgress(t *testing.T) {
	// Each attempt is faster, and so gets further before it is ended.
	diverges := func(r try) []actor {
		r.choices = on("loss_nonfinite", "requeue")
		return append(r.actors(), every(1, r.start, r.start+50, func(second int, add func(event.Event)) {
			step, loss := int64((second-r.start)*(r.attempt+1)), 2.0
			if step >= 30 {
				loss = math.NaN()
			}
			add(event.Event{Type: event.TypeStep, Source: event.SourceSDK, Job: "1", Attempt: r.attempt, Step: step, Values: event.Values{{Signal: event.Loss, Number: loss}}})
		}))
	}
	s := newSite(siteSettings())
	s.scheduler = func(second int, r action.Request) []actor {
		return append(diverges(try{attempt: r.Job.Attempt + 1, start: second + 40}), try{attempt: r.Job.Attempt}.state(second+20, event.StateRequeued))
	}
	s.play(0, 200, diverges(try{})...).want(t, "requeue 1/0 done", "requeue 1/1 held").because(t, "got to step 30, and had been at step 30")
}

func TestARequeueAvoidsOnlyTheNodeAtFault(t *testing.T) {
	for code, want := range map[float64][]string{79: {"n02"}, 13: nil} {
		s := newSite(siteSettings()).play(0, 200, slices.Concat(hangs(on("training_stalled", "requeue")), cluster(8), []actor{xid(60, "n02", code)})...)
		if s.want(t, "requeue 1/0 done"); !slices.Equal(s.requests[0].Avoid, want) {
			t.Errorf("after Xid %v it avoids %q", code, s.requests[0].Avoid)
		}
	}
}

func TestAJobThatAFaultHasAlreadyKilledIsRequeued(t *testing.T) {
	r := try{steps: 30, choices: on("gpu_fault", "requeue")}
	s := newSite(siteSettings()).play(0, 100, append(r.actors(), xid(30, "n01", 79), r.state(32, event.StateFailed))...)
	if s.want(t, "requeue 1/0 done"); !s.requests[0].Job.Failed || s.records()[0].GPUHoursSaved != 0 {
		t.Errorf("%+v", s.requests[0])
	}
	newSite(siteSettings()).play(0, 100, append(r.actors(), xid(30, "n01", 79), r.state(32, event.StateCancelled))...).want(t)
}

func TestAFaultThatMayBeAnothersCausesNoAct(t *testing.T) {
	choose := tells(0, "1", event.Command{Action: event.ActionChoose, Choices: on("gpu_fault", "stop")})
	shares := func(job string) actor {
		return once(0, event.Event{Type: event.TypeJob, Job: job, Spec: &event.JobSpec{State: event.StateRunning, User: "u" + job, GPUCount: 1, Nodes: map[string][]string{"n01": nil}}})
	}
	newSite(siteSettings()).play(0, 60, shares("1"), shares("2"), choose, xid(10, "n01", 79)).want(t)
	newSite(siteSettings()).play(0, 60, jobState(0, "1", event.StateRunning, "1"), jobState(0, "2", event.StateRunning, "0"), choose, xid(10, "n01", 79)).want(t)
	newSite(siteSettings()).play(0, 60, jobState(0, "1", event.StateRunning, "0"), choose, xid(10, "n01", 79)).want(t, "stop 1/0 done")
}

func TestShadowSilenceBacklogAndReplayCauseNone(t *testing.T) {
	scene := append(append(hangs(on("gpu_fault", "stop")), cluster(8)...), xid(30, "n01", 79))
	silence := func(job string, c event.Command) []actor {
		c.Action, c.ID, c.Until = event.ActionSilence, "s", at(9000)
		return append(slices.Clone(scene), tells(5, job, c))
	}
	shadow := draining()
	shadow.Alerting.Shadow = true
	newSite(shadow).play(0, 80, scene...).want(t, "stop 1/0 held", "drain n01 held").because(t, "shadow mode")
	newSite(draining()).play(0, 80, silence("", event.Command{Nodes: "n0[1-3]", Operator: true})...).want(t, "stop 1/0 held", "drain n01 held").because(t, "silence")
	// A user's silence holds for their own job, and never for a node.
	newSite(draining()).play(0, 80, silence("1", event.Command{By: "u1"})...).want(t, "stop 1/0 held", "drain n01 done")
	newSite(draining()).play(0, 80, silence("", event.Command{Nodes: "n01", By: "u2"})...).want(t, "stop 1/0 done", "drain n01 done")
	newSite(draining()).play(0, 80, silence("1", event.Command{By: "u1", Channel: "email", To: "u1@example.org"})...).want(t, "stop 1/0 done", "drain n01 done")

	old := once(700, event.Event{Type: event.TypeDevice, Time: at(100), Node: "n01", Device: "0", Values: event.Values{{Signal: event.GPUXid, Number: 79}}})
	newSite(draining()).play(0, 5, scene...).play(700, 780, old).want(t, "stop 1/0 held", "drain n01 held").because(t, "backlog")
	newSite(draining()).play(0, 32, scene...).play(700, 780).want(t, "stop 1/0 held", "drain n01 held").because(t, "backlog")

	live, replay := newSite(draining()).play(0, 80, scene...), newSite(draining())
	replay.Rehearse()
	replay.play(0, 80, append(scene, live.later...)...).want(t, "stop 1/0 dry_run", "drain n01 dry_run")
}

func TestAMessageWaitsOnlySoLongForTheOutcome(t *testing.T) {
	s := newSite(siteSettings())
	s.answer = ""
	s.play(0, 200, hangs(on("training_stalled", "signal:usr1"))...).expect(t, "u1 opened training_stalled")
	s.play(200, 500).want(t, "signal 1/0 failed").because(t, "no word came")
	s.play(500, 520, tells(500, "", event.Command{Action: event.ActionActed, ID: s.requests[0].ID, Status: event.ActDone})).want(t, "signal 1/0 done")
}

func TestAJobIsSignalledAheadOfItsDeadlineWhereverThatMoves(t *testing.T) {
	limit := func(second, deadline int) actor {
		return once(second, event.Event{Type: event.TypeJob, Job: "1", Spec: &event.JobSpec{State: event.StateRunning, User: "u1", Deadline: at(deadline)}})
	}
	warn := tells(1, "1", event.Command{Action: event.ActionChoose, Choices: event.Choices{Warn: event.Warn{Signal: "USR1", Before: 100 * time.Second}}})
	for _, c := range []struct {
		limits []actor
		want   []time.Time
	}{
		{[]actor{limit(0, 300)}, []time.Time{at(200)}},
		{[]actor{limit(0, 300), limit(190, 500)}, []time.Time{at(400)}},
		{[]actor{limit(0, 900), limit(190, 250)}, []time.Time{at(190)}},
		{[]actor{limit(0, 300), limit(210, 303)}, []time.Time{at(200)}},
		{[]actor{limit(0, 300), limit(250, 600)}, []time.Time{at(200), at(500)}},
		{[]actor{limit(0, 300), jobState(195, "1", event.StateCompleted)}, nil},
		{[]actor{limit(0, 90)}, nil},
	} {
		var got []time.Time
		for _, r := range newSite(siteSettings()).play(0, 700, append(c.limits, warn)...).requests {
			if got = append(got, r.Decided); r.Act != event.ActSignal || r.With != "USR1" {
				t.Errorf("%+v", r)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("signals at %v, want %v", got, c.want)
		}
	}
}

func TestAnotherMembersLimitsCauseNoAction(t *testing.T) {
	limits := func(guest bool) []actor {
		c := event.Command{Action: event.ActionLimit, Guest: guest, Limits: event.Limits{MinSilence: 10 * time.Second}}
		return append(hangs(on("training_stalled", "stop")), tells(1, "1", c))
	}
	newSite(siteSettings()).play(0, 130, limits(false)...).want(t, "stop 1/0 done")
	newSite(siteSettings()).play(0, 130, limits(true)...).want(t, "stop 1/0 held").because(t, "another member")
}
