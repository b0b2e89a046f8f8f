package engine

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func jobSays(second int, job string, attempt int, spec event.JobSpec) actor {
	return once(second, event.Event{Type: event.TypeJob, Job: job, Attempt: attempt, Spec: &spec})
}

func runsWith(comment string) actor {
	return jobSays(0, "1", 0, event.JobSpec{State: event.StateRunning, User: "u1", Account: "vision", Comment: comment, Nodes: map[string][]string{"n01": {"0"}}})
}

func commands(second int, job string, c event.Command) actor {
	return once(second, event.Event{Type: event.TypeCommand, Job: job, Command: &c})
}

func fails(second int, class event.ErrorClass, text string) actor {
	return once(second, event.Event{Type: event.TypeError, Source: event.SourceLog, Job: "1", Class: class, Text: text})
}

// notices lists each as "recipient subject".
func (o *outcome) notices() (notices []string) {
	for _, d := range o.deliveries {
		if d.Reason == notify.ReasonFinished {
			notices = append(notices, addressee(d)+" "+strings.TrimPrefix(message.Composer{}.Compose(d).Subject, "[Finished] "))
		}
	}
	return notices
}

func TestWhoIsToldThatAJobFinished(t *testing.T) {
	asks, completes := runsWith("jobwatch:finished"), jobState(100, "1", event.StateCompleted)
	silence := func(job string, c event.Command) actor {
		c.Action, c.ID, c.Until = event.ActionSilence, "s", at(9999)
		return commands(5, job, c)
	}
	rerun := func(state event.State) []actor {
		return []actor{asks, jobState(100, "1", state), jobSays(160, "1", 1, event.JobSpec{State: event.StatePending, User: "u1", Comment: "jobwatch:finished"}),
			jobSays(400, "1", 1, event.JobSpec{State: event.StateCompleted})}
	}
	hooks := func(s *route.Settings) {
		s.Accounts = map[string]route.Contact{"vision": {Webhook: route.List{"json", "alertmanager"}, Finished: true}, "speech": {Slack: route.List{"#speech"}, Finished: true}}
		s.Site.Refreshed = []string{"alertmanager"}
	}
	oom := []actor{asks, fails(99, event.ClassCUDAOOM, "CUDA out of memory"), jobState(100, "1", event.StateFailed)}
	done := []string{"u1 Job 1 completed"}
	for name, c := range map[string]struct {
		actors []actor
		change func(*route.Settings)
		want   []string
	}{
		"nobody asked": {actors: []actor{runsWith(""), completes}},
		"a comment":    {actors: []actor{runsWith("jobwatch:finished,slack=#runs"), completes}, want: []string{done[0], "#runs Job 1 completed"}},
		"the owner":    {actors: []actor{runsWith(""), commands(5, "1", route.Subscription{Finished: true}.Command()), completes}, want: done},
		"a subscriber": {
			actors: []actor{runsWith(""), commands(5, "1", event.Command{Action: event.ActionSubscribe, Channel: "slack", To: "#a", Finished: true}), completes},
			want:   []string{"#a Job 1 completed"},
		},
		"a cancel":                   {actors: []actor{asks, jobState(100, "1", event.StateCancelled)}, want: []string{"u1 Job 1 was cancelled"}},
		"the scheduler says it anew": {actors: []actor{asks, completes, jobState(140, "1", event.StateCompleted), jobState(1900, "1", event.StateCompleted, "0", "1")}, want: done},
		"a requeue":                  {actors: rerun(event.StateRequeued), want: done},
		"a requeue after preemption": {actors: rerun(event.StatePreempted), want: done},
		"a crash that was told":      {actors: oom},
		"a crash that was not": {actors: oom, want: []string{"u1 Job 1 ran out of GPU memory"}, change: func(s *route.Settings) {
			s.Users = map[string]route.Contact{"u1": {Kinds: []event.Kind{"gpu_idle"}}}
		}},
		"a crash, to a program":          {actors: oom, change: hooks, want: []string{"json Job 1 ran out of GPU memory"}},
		"an incident that ends with it":  {actors: []actor{asks, hotGPU("0", 60), jobState(400, "1", event.StateCompleted)}},
		"a silence of the job":           {actors: []actor{asks, silence("1", event.Command{By: "u1"}), completes}},
		"a silence of a kind":            {actors: []actor{asks, silence("1", event.Command{By: "u1", Kinds: []event.Kind{"gpu_idle"}}), completes}, want: done},
		"somebody else's silence":        {actors: []actor{asks, silence("", event.Command{By: "u2"}), completes}, want: done},
		"a comment that mutes the rest":  {actors: []actor{runsWith("jobwatch:mute,finished"), completes}, want: done},
		"a comment that mutes a contact": {actors: []actor{runsWith("jobwatch:mute"), completes}, change: hooks},
		"shadow": {actors: []actor{asks, completes}, want: []string{"oncall Job 1 completed"}, change: func(s *route.Settings) {
			s.Shadow, s.Operators.Finished = true, true
		}},
	} {
		s := siteSettings()
		if c.change != nil {
			c.change(&s.Alerting)
		}
		events := scene(2100, c.actors...)
		whole := playWith(s, events)
		if got := whole.notices(); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		for _, second := range []int{110, 135} {
			var o outcome
			before, after := cut(slices.Clone(events), second)
			e := New(s)
			o.take(e.Apply(before))
			o.take(restart(t, e, s).Apply(after))
			if got := o.notices(); !slices.Equal(got, c.want) {
				t.Errorf("%s, with a restart at %d s: got %q", name, second, got)
			}
		}
	}
}

func TestManyJobsAreFewNotices(t *testing.T) {
	// Each second one task ends and the next starts. The scheduler shows those that wait as one job, or not at all.
	tasks := func(array, comment string, waiting bool) actor {
		return func(second int, add func(event.Event)) {
			say := func(id int, state event.State) {
				add(event.Event{Type: event.TypeJob, Job: fmt.Sprint(id), Spec: &event.JobSpec{State: state, User: "u1", Array: array, Comment: comment}})
			}
			if second == 0 && waiting {
				say(1999, event.StatePending)
			}
			if second < 1000 {
				say(1000+second, event.StateRunning)
			}
			if second > 0 && second <= 1000 {
				say(999+second, map[bool]event.State{true: event.StateCancelled, false: event.StateCompleted}[second == 700])
			}
		}
	}
	for name, actors := range map[string][]actor{
		"a comment":                 {tasks("1999", "jobwatch:finished", false)},
		"a subscription to its own": {tasks("1999", "", true), commands(1, "1999", route.Subscription{Finished: true}.Command())},
	} {
		var o outcome
		e := New(siteSettings())
		before, after := cut(scene(1200, actors...), 500)
		o.take(e.Apply(before))
		o.take(restart(t, e, siteSettings()).Apply(after))
		if got := o.notices(); !slices.Equal(got, []string{"u1 1000 tasks of array 1999: 1 cancelled, 999 completed"}) {
			t.Errorf("%s: got %q", name, got)
		} else if first := o.deliveries[0].Finished.Jobs[0]; first.Job != "1699" {
			t.Errorf("%s: the list begins with %+v", name, first)
		}
	}

	one := play(scene(100, tasks("1999", "", true), commands(5, "1005", route.Subscription{Finished: true}.Command())))
	if got := one.notices(); !slices.Equal(got, []string{"u1 Job 1005 completed"}) {
		t.Errorf("a subscriber of one task got %q", got)
	}

	loose, told := play(scene(1500, tasks("", "jobwatch:finished", false))), 0
	for _, d := range loose.deliveries {
		told += d.Finished.Outcomes[account.Completed]
	}
	if told != 999 || len(loose.deliveries) > 50 {
		t.Errorf("jobs of no array: %d notices tell of %d that completed", len(loose.deliveries), told)
	}
}

// explain is the account that a server would give from what the engine has published.
func explain(events []event.Event) (account.Account, outcome) {
	s := siteSettings()
	s.Alerting.Accounts = map[string]route.Contact{"vision": {Webhook: route.List{"json"}, Finished: true}}
	var o outcome
	var job Job
	e := New(s)
	for one := range slices.Chunk(events, 1) {
		out := e.Apply(one)
		o.take(out)
		if len(out.Jobs) > 0 {
			job = out.Jobs[0]
		}
	}
	return job.Explain(slices.Collect(maps.Values(o.incidents)), nil), o
}

func TestTheAccountOfAStoredRun(t *testing.T) {
	const quota = "OSError: [Errno 122] Disk quota exceeded"
	xid := once(199, event.Event{Type: event.TypeDevice, Source: "kernel", Node: "n01", Device: "0", Values: event.Values{{Signal: event.GPUXid, Number: 79}}})
	steps, failed := logSteps("1", 2, 0, 200), jobState(205, "1", event.StateFailed)
	hangs := []actor{steps, logPolls("1", 1500, growsUntil(200)), spinsFrom(200, healthyGPU("0", 1500))}
	for name, c := range map[string]struct {
		actors  []actor
		outcome account.Outcome
		blame   event.Blame
		step    int64
		says    string
		// asFiles is set where the events alone, with no detector, give the same account.
		asFiles bool
	}{
		"running":              {actors: []actor{logSteps("1", 2, 0, 2380)}, outcome: account.Running, step: 1189, asFiles: true},
		"steps after the end":  {actors: []actor{steps, jobState(190, "1", event.StateCompleted)}, outcome: account.Completed, step: 99, asFiles: true},
		"late word of the end": {actors: []actor{steps, jobState(205, "1", event.StateCompleted), jobState(2000, "1", event.StateCompleted, "0", "1")}, outcome: account.Completed, step: 99},
		"an error":             {actors: []actor{steps, fails(200, event.ClassException, quota), failed}, outcome: account.Crashed, blame: "job", step: 99, says: "quota", asFiles: true},
		"an error read late":   {actors: []actor{steps, failed, fails(214, event.ClassException, quota)}, outcome: account.Crashed, blame: "job", step: 99, says: "quota", asFiles: true},
		"a time limit":         {actors: []actor{steps, jobState(201, "1", event.StateTimeout)}, outcome: account.TimeLimit, blame: "job", step: 99, asFiles: true},
		"a hang":               {actors: append(hangs, jobState(1500, "1", event.StateCancelled)), outcome: account.Hung, blame: "unknown", step: 99},
		"a GPU's fault": {
			actors:  []actor{steps, xid, fails(200, event.ClassCUDAError, "CUDA error: unspecified launch failure"), failed},
			outcome: account.Crashed, blame: "cluster", step: 99, says: "Probable cause: GPU 0 on n01",
		},
		"a hot GPU": {actors: []actor{logSteps("1", 2, 0, 2380), hotGPU("0", 100)}, outcome: account.Running, blame: "cluster", step: 1189, says: "throttled"},
		"a crash that it came back from": {
			actors:  []actor{steps, logPolls("1", 500, growsUntil(500)), fails(200, event.ClassException, quota), logSteps("1", 2, 400, 500), jobState(500, "1", event.StateCompleted)},
			outcome: account.Completed, step: 249, asFiles: true,
		},
	} {
		events := scene(2400, append([]actor{runsWith("")}, c.actors...)...)
		got, o := explain(slices.Clone(events))
		if got.Outcome != c.outcome || got.Blame != c.blame || got.LastStep == nil || *got.LastStep != c.step || !strings.Contains(got.Advice, c.says) {
			t.Errorf("%s: got %+v", name, got)
		}
		var record account.Record
		for i := range events {
			record.Add(&events[i])
		}
		if files := (account.Evidence{Records: []*account.Record{&record}}).Account(nil); c.asFiles && !reflect.DeepEqual(got, files) {
			t.Errorf("%s: the server says %+v, and files %+v", name, got, files)
		}
		sent := slices.DeleteFunc(o.deliveries, func(d notify.Delivery) bool { return d.Finished == nil })
		if c.outcome != account.Running && (len(sent) != 1 || !reflect.DeepEqual(sent[0].Finished.Jobs[0].Account, got)) {
			t.Errorf("%s: the server says %+v, and the notices %+v", name, got, sent)
		}
	}
}
