package engine

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
)

// withPolicies returns the site's settings after some lines of a settings file.
func withPolicies(t *testing.T, lines string) Settings {
	t.Helper()
	s := siteSettings()
	if err := yaml.Unmarshal([]byte(lines), &s.Alerting); err != nil {
		t.Fatal(err)
	}
	return s
}

func starts(second int, job, partition, comment string, gpus ...string) actor {
	return jobSays(second, job, 0, event.JobSpec{
		State: event.StateRunning, User: "u" + job, Account: "vision", Partition: partition, Comment: comment, Started: at(0), Nodes: map[string][]string{"n01": gpus},
	})
}

func chooses(second int, job, by string, options ...string) actor {
	return commands(second, job, event.Command{Action: event.ActionChoose, By: by, Options: policy.Parse(options, event.Option{From: event.FromSDK})})
}

// fallsSilent has a job make its last step at 100 s, which its log alone shows five minutes later.
func fallsSilent(job string) actor {
	return func(second int, add func(event.Event)) {
		logSteps(job, 1, 0, 100)(second, add)
		logPolls(job, forever, growsUntil(100))(second, add)
	}
}

// graded lists each message as "recipient severity jobs".
func (o *outcome) graded() (mails []string) {
	for _, d := range o.deliveries {
		if d.Incident == nil {
			continue
		}
		mail := addressee(d) + " " + string(d.Incident.Severity)
		for _, job := range d.Incident.Jobs {
			mail += " " + job.Job
		}
		mails = append(mails, mail)
	}
	slices.Sort(mails)
	return mails
}

func TestPoliciesAndChoicesDecideWhoHearsWhat(t *testing.T) {
	const debug = "policies: [{match: {partition: debug}, "
	hung := func(comment string) []actor { return []actor{starts(0, "1", "debug", comment, "0"), fallsSilent("1")} }
	hot := func(comment string) []actor {
		return []actor{starts(0, "1", "debug", comment, "0"), starts(0, "2", "gpu", "", "0"), hotGPU("0", 60)}
	}
	ecc := func(comment string, more ...actor) []actor {
		return append(more, starts(0, "1", "debug", comment, "0"), fails(99, event.ClassECC, "uncorrectable ECC error"), jobState(100, "1", event.StateFailed))
	}
	ignores := commands(5, "1", event.Command{Action: event.ActionLimit, By: "u1", Limits: event.Limits{Ignore: []event.Kind{"training_crashed"}}})
	waits := jobSays(0, "1", 0, event.JobSpec{State: event.StatePending, User: "u1", Partition: "debug"})
	polls := every(10, 0, forever, func(_ int, add func(event.Event)) {
		add(event.Event{Type: event.TypeHealth, Source: event.SourceScheduler, Status: event.StatusOK})
	})
	const lead = "accounts: {vision: {email: lead@example.org}}\n"
	for name, c := range map[string]struct {
		settings string
		actors   []actor
		want     string
		recorded int
	}{
		"no policy":                  {"", hung(""), "u1 critical 1", 1},
		"another partition's":        {"policies: [{match: {partition: 'cpu*'}, mute: all}]", hung(""), "u1 critical 1", 1},
		"a mute":                     {debug + "mute: [training_stalled]}]", hung(""), "", 1},
		"mutes add up":               {debug + "mute: [training_stalled]}, {mute: gpu_idle}]", hung(""), "", 1},
		"a mute taken back":          {debug + "mute: [training_stalled]}, {match: {account: VISION}, mute: []}]", hung(""), "u1 critical 1", 1},
		"the owner wants it anyway":  {debug + "mute: all}]", hung("jobwatch:unmute=training_stalled"), "u1 critical 1", 1},
		"the later severity":         {debug + "severity: {training_stalled: info}}, {match: {node: 'n[01-04]'}, severity: {training_stalled: warning}}]", hung(""), "u1 warning 1", 1},
		"more patience":              {debug + "detectors: {training_stalled: {min_silence: 20m}}}]", hung(""), "", 0},
		"the owner's patience":       {"", hung("jobwatch:detectors.training_stalled.min_silence=20m"), "", 0},
		"off, and on by the owner":   {debug + "detectors: {training_stalled: off}}]", append(hung(""), chooses(5, "1", "u1", "detectors.training_stalled=on")), "u1 critical 1", 1},
		"another's choice":           {"", append(hung(""), chooses(5, "1", "u2", "mute")), "u1 critical 1", 1},
		"a late word withdraws":      {debug + "detectors: {training_stalled: {min_silence: 20m}}}]", []actor{fallsSilent("1"), starts(450, "1", "debug", "", "0")}, "oncall critical 1, oncall info 1", 1},
		"a late word, and it stands": {debug + "detectors: {training_stalled: {min_silence: 2m}}}]", []actor{fallsSilent("1"), starts(450, "1", "debug", "", "0")}, "oncall critical 1, oncall info 1, u1 critical 1", 2},
		"a wait that is too long":    {debug + "detectors: {queue_wait: {min_wait: 1m, max_wait: 2m}}}]", []actor{waits, polls}, "u1 warning 1", 1},
		"a wait elsewhere":           {"policies: [{match: {partition: gpu}, detectors: {queue_wait: {min_wait: 1m, max_wait: 2m}}}]", []actor{waits, starts(0, "2", "gpu", ""), polls}, "", 0},

		"a pilot":                    {lead + "shadow: true\n" + debug + "shadow: false}]", hot(""), "lead warning 1, oncall warning 1 2, u1 warning 1", 1},
		"one partition in shadow":    {lead + debug + "shadow: true}]", hot(""), "lead warning 2, oncall warning 1 2, u2 warning 2", 1},
		"a user cannot leave shadow": {"shadow: true", hot("jobwatch:shadow=false"), "oncall warning 1 2", 1},
		"a mute spares operators":    {debug + "mute: all}]", hot(""), "oncall warning 1 2, u2 warning 2", 1},
		"raised for one job":         {debug + "severity: {gpu_throttling: critical}}]", hot(""), "oncall critical 1 2, u1 critical 1, u2 warning 2", 1},
		"lowered for one job":        {debug + "severity: {gpu_throttling: info}}]", hot(""), "oncall warning 1 2, u2 warning 2", 1},
		"a user pages no operator":   {"", hot("jobwatch:severity.gpu_throttling=critical"), "oncall warning 1 2, u1 critical 1, u2 warning 2", 1},

		"a user's mute hides no fault":     {"", ecc("jobwatch:mute"), "oncall critical 1", 1},
		"a user's severity hides no fault": {"", ecc("jobwatch:severity.training_crashed=info"), "oncall critical 1", 1},
		"a user's setting hides no fault":  {"", ecc("jobwatch:mute,detectors.training_crashed=off"), "oncall critical 1", 1},
		"ignoring hides no fault":          {"", ecc("", ignores), "oncall critical 1, u1 critical 1", 1},
		"ignoring one's own crash":         {"", []actor{starts(0, "1", "", "", "0"), ignores, fails(99, event.ClassCUDAOOM, "CUDA out of memory"), jobState(100, "1", event.StateFailed)}, "", 0},
	} {
		s, events := withPolicies(t, c.settings), scene(500, c.actors...)
		var restarted outcome
		before, after := cut(slices.Clone(events), 80)
		e := New(s)
		restarted.take(e.Apply(before))
		restarted.take(restart(t, e, s).Apply(after))
		for how, o := range map[string]outcome{"": playWith(s, events), ", with a restart": restarted} {
			if got := strings.Join(o.graded(), ", "); got != c.want || len(o.incidents) != c.recorded {
				t.Errorf("%s%s: got %q and %d incidents, want %q and %d", name, how, got, len(o.incidents), c.want, c.recorded)
			}
		}
	}
}

func TestOperatorsStandInForNobodyWhomTheSiteHasMuted(t *testing.T) {
	for comment, lines := range map[string]string{"": "policies: [{mute: training_stalled}]", "jobwatch:mute": ""} {
		s := withPolicies(t, lines)
		s.Alerting.Site = route.Site{}
		o := playWith(s, scene(500, starts(0, "1", "", comment, "0"), fallsSilent("1")))
		if told := len(o.graded()) > 0; told != (lines == "") {
			t.Errorf("%q, %q: got %q", comment, lines, o.graded())
		}
	}
}

func TestNewPoliciesReachRunningJobs(t *testing.T) {
	before, after := cut(scene(300, starts(0, "1", "debug", "", "0"), fallsSilent("1")), 50)
	eager := withPolicies(t, "policies: [{match: {partition: debug}, detectors: {training_stalled: {min_silence: 1m}}}]")
	for how, change := range map[string]func(*Engine) *Engine{
		"a reload":  func(e *Engine) *Engine { e.Reconfigure(eager); return e },
		"a restart": func(e *Engine) *Engine { return restart(t, e, eager) },
	} {
		e := New(siteSettings())
		e.Apply(slices.Clone(before))
		e = change(e)
		if jobs := e.Apply(nil).Jobs; len(jobs) != 1 || len(jobs[0].Policy.Decisions) != 1 {
			t.Errorf("%s publishes %+v", how, jobs)
		}
		var o outcome
		o.take(e.Apply(slices.Clone(after)))
		o.expect(t, "u1 opened training_stalled")
	}
}

func TestChoicesOutliveARequeueAndNoReuseOfTheID(t *testing.T) {
	says := func(second, attempt int, user string, state event.State) actor {
		return jobSays(second, "1", attempt, event.JobSpec{State: state, User: user})
	}
	asks := chooses(5, "1", "u1", "on.training_stalled=requeue")
	first := says(0, 0, "u1", event.StateRunning)
	early := once(3000, event.Event{Type: event.TypeHeartbeat, Source: event.SourceSDK, Job: "1", Attempt: 1})
	for name, c := range map[string]struct {
		actors []actor
		want   string
	}{
		"a requeue, after a long wait":    {[]actor{first, asks, says(10, 0, "u1", event.StateRequeued), says(3000, 1, "u1", event.StateRunning)}, "[requeue]"},
		"heard from before the scheduler": {[]actor{first, asks, says(10, 0, "u1", event.StateRequeued), early, says(3001, 1, "u1", event.StateRunning)}, "[requeue]"},
		"a rerun that is not counted":     {[]actor{first, asks, says(10, 0, "u1", event.StateRequeued), says(20, 0, "u1", event.StateRunning)}, "[requeue]"},
		"the same user's next job":        {[]actor{first, asks, says(10, 0, "u1", event.StateFailed), says(20, 0, "u1", event.StateRunning)}, "[]"},
		"another user's":                  {[]actor{first, asks, says(10, 0, "u1", event.StateRequeued), says(20, 1, "u2", event.StateRunning)}, "[]"},
		"before the owner is named":       {[]actor{asks}, "[]"},
		"named as the one who asked":      {[]actor{asks, says(9, 0, "u1", event.StateRunning)}, "[requeue]"},
		"named as somebody else":          {[]actor{asks, says(9, 0, "u2", event.StateRunning)}, "[]"},
		"taken back":                      {[]actor{first, asks, chooses(6, "1", "u1", "on.training_stalled=none")}, "[]"},
		"a comment":                       {[]actor{starts(0, "1", "", "jobwatch:on.training_stalled=signal:usr1,on.gpu_idle=restart")}, "[signal:USR1]"},
	} {
		e := New(siteSettings())
		e.Apply(scene(3010, c.actors...))
		if got := fmt.Sprint(view{e}.Choices(e.Timeline.Runs[len(e.Timeline.Runs)-1]).On); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
