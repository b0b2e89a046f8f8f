package engine

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// job is one of user u1, which runs from a second on and then ends.
func job(id string, from, to int, end event.State, spec event.JobSpec) actor {
	running, ended := spec, spec
	running.User, running.State, ended.State = "u1", event.StateRunning, end
	return func(second int, add func(event.Event)) {
		once(from, event.Event{Type: event.TypeJob, Job: id, Spec: &running})(second, add)
		once(to, event.Event{Type: event.TypeJob, Job: id, Spec: &ended})(second, add)
	}
}

func TestAJobsOwnEndIsSentOnlyIfThatIsWorthAMessage(t *testing.T) {
	cpus, gpus, shell := event.JobSpec{}, event.JobSpec{GPUCount: 4}, event.JobSpec{GPUCount: 4, Interactive: true}
	const missing = "ModuleNotFoundError: No module named 'peft'"
	for name, c := range map[string]struct {
		actors   []actor
		severity event.Severity
	}{
		"a short failure":             {[]actor{job("1", 0, 40, event.StateFailed, gpus)}, event.Info},
		"a long failure with no GPUs": {[]actor{job("1", 0, 3600, event.StateFailed, cpus)}, event.Info},
		"a long failure on GPUs":      {[]actor{job("1", 0, 3600, event.StateFailed, gpus)}, event.Warning},
		"an error to quote":           {[]actor{job("1", 0, 40, event.StateFailed, cpus), fails(38, event.ClassException, missing)}, event.Warning},
		"an error and a slow exit":    {[]actor{job("1", 0, 400, event.StateFailed, cpus), fails(38, event.ClassException, missing)}, event.Warning},
		"an interactive job":          {[]actor{job("1", 0, 3600, event.StateFailed, shell), fails(3598, event.ClassException, missing)}, event.Info},
		"a time limit":                {[]actor{job("1", 0, 3600, event.StateTimeout, gpus)}, event.Info},
		"a lost node":                 {[]actor{job("1", 0, 40, event.StateNodeFail, cpus)}, event.Critical},
	} {
		got := play(scene(3700, c.actors...))
		for _, i := range got.incidents {
			if i.Severity != c.severity {
				t.Errorf("%s is %s, want %s", name, i.Severity, c.severity)
			}
		}
		if mails := got.to("u1").mails(); len(got.incidents) != 1 || len(mails) != min(c.severity.Level()-1, 1) {
			t.Errorf("%s: %d incidents, and the mails %q", name, len(got.incidents), mails)
		}
	}
}

func TestRepeatsOfOneFailureEarnOneWarning(t *testing.T) {
	for _, text := range []string{"", "KeyError: 'shard %d'", "FileNotFoundError: [Errno 2] No such file or directory: '/data/%c.bam'"} {
		var actors []actor
		for n := range 30 {
			id, from := fmt.Sprint(100+n), 300*n
			actors = append(actors, job(id, from, from+25, event.StateFailed, event.JobSpec{Name: "sweep"}))
			if text != "" {
				actors = append(actors, crash(from+20, id, event.ClassException, fmt.Sprintf(text, 'A'+n)))
			}
		}
		other := []actor{job("7", 4000, 4030, event.StateFailed, event.JobSpec{}), crash(4028, "7", event.ClassCUDAOOM, "CUDA out of memory")}
		got := play(scene(9100, append(actors, other...)...))
		got.expect(t, "u1 opened training_crashed", "u1 opened training_crashed")
		if repeats := got.incidents[got.deliveries[0].Incident.ID]; len(repeats.Jobs) != 30 || repeats.Severity != event.Warning {
			t.Errorf("%q: %s, with %d jobs", text, repeats.Severity, len(repeats.Jobs))
		}
	}
}

func TestDifferentFailuresInOneArrayAreEachTold(t *testing.T) {
	var actors []actor
	for n, text := range []string{"KeyError: 'labels'", "OSError: [Errno 122] Disk quota exceeded", "KeyError: 'labels'"} {
		id := fmt.Sprint("88_", n)
		actors = append(actors, job(id, 0, 21+30*n, event.StateFailed, event.JobSpec{}), crash(20+30*n, id, event.ClassException, text))
	}
	got := play(scene(200, actors...))
	got.expect(t, "u1 opened training_crashed", "u1 opened training_crashed")
}

func TestAnOrdinaryMixOfEndsIsQuiet(t *testing.T) {
	const jobs = 3000
	random, e := rand.New(rand.NewPCG(1, 1)), New(siteSettings())
	var got outcome
	for n := range jobs {
		now := at(300 * n)
		spec := event.JobSpec{
			State: event.StateCompleted, User: fmt.Sprint("u", random.IntN(300)), GPUCount: random.IntN(2),
			Started: now.Add(-[]time.Duration{3, 40, 600, 3600, 14400}[random.IntN(5)] * time.Second), Ended: now,
		}
		for state, share := range map[event.State]int{event.StateFailed: 0, event.StateTimeout: 1, event.StateCancelled: 2} {
			if n%10 == share {
				spec.State = state
			}
		}
		got.take(e.Apply([]event.Event{{Type: event.TypeJob, Time: now, Job: fmt.Sprint(n), Spec: &spec}, {Type: event.TypeTick, Time: now}}))
	}
	for _, i := range got.incidents {
		if i.Severity == event.Critical {
			t.Errorf("%s is critical", i.Title)
		}
	}
	if sent := len(got.deliveries); sent == 0 || sent > jobs/20 {
		t.Errorf("%d messages for %d jobs", sent, jobs)
	}
}

func TestACrashsMessageSaysWhichJobWhereAndWhatToDo(t *testing.T) {
	spec := event.JobSpec{Name: "mesh", Aliases: []string{"25_1"}, Nodes: map[string][]string{"n07": {}, "n08": {}}, Stdout: "/runs/25_1.out"}
	saved := once(10, event.Event{Type: event.TypeHeartbeat, Source: event.SourceLog, Job: "1", Checkpoint: "/runs/state-40"})
	got := play(scene(90, job("1", 0, 40, event.StateFailed, spec), saved,
		fails(38, event.ClassException, "OSError: [Errno 122] Disk quota exceeded\n  File \"solve.py\", line 88, in save")))
	text := message.Composer{}.Compose(got.deliveries[0]).Text()
	for _, want := range []string{"Job 25_1", "mesh", "n07, n08", "/runs/25_1.out", "solve.py:88", "/runs/state-40", "quota"} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
	for _, unwanted := range []string{"Job 1 ", "training ", "Training", "stack", "loader"} {
		if strings.Contains(text, unwanted) {
			t.Errorf("%q in:\n%s", unwanted, text)
		}
	}
}

func TestAKindThatIsTurnedOnAgainStartsANewIncident(t *testing.T) {
	events := scene(900, jobState(0, "1", event.StateRunning, "0"), hotGPU("0", 300))
	before, rest := cut(events, 600)
	off, after := cut(rest, 612)
	var got outcome
	s := siteSettings()
	e := New(s)
	for _, part := range [][]event.Event{before, off, after} {
		got.take(e.Apply(part))
		s.Detectors.GPUThrottling.Disabled = !s.Detectors.GPUThrottling.Disabled
		e.Reconfigure(s)
	}
	got.to("u1").expect(t, "u1 opened gpu_throttling", "u1 resolved gpu_throttling unknown", "u1 opened gpu_throttling")
}
