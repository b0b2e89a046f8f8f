package engine

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// The ways in which a job of a ledger ends. Any other is the error that it fails with.
const (
	works   = ""
	exits   = "exit code 1"
	launch  = "RuntimeError: CUDA error: unspecified launch failure"
	ownBug  = "KeyError: 'attention_mask'"
	cuDNN   = "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"
	ioError = "OSError: [Errno 5] Input/output error: '/scratch/a'"
	peerErr = "torch.distributed.DistBackendError: NCCL error: remote process exited or there was a network error"
)

// ledger plays short jobs one after another, with only the ticks that they need.
type ledger struct {
	outcome
	*Engine
	now       time.Time
	jobs      int
	partition string
}

func newLedger() *ledger { return &ledger{Engine: New(siteSettings()), now: start} }

func (l *ledger) send(e event.Event) {
	e.Time, e.Arrived = l.now, l.now
	l.take(l.Apply([]event.Event{e}))
}

func (l *ledger) wait(seconds ...time.Duration) {
	for _, s := range seconds {
		l.now = l.now.Add(s * time.Second)
		l.send(event.Event{Type: event.TypeTick})
	}
}

// run plays a user's job in a place such as "n1", "n1:2,3" or "n1 n2", and waits until it has been judged and told.
func (l *ledger) run(user, place, ending string) {
	l.jobs++
	id, spec := fmt.Sprint(l.jobs), event.JobSpec{State: event.StateRunning, User: user, Name: fmt.Sprint(l.jobs % 7), Partition: l.partition, Nodes: map[string][]string{}}
	for held := range strings.FieldsSeq(place) {
		node, gpus, _ := strings.Cut(held, ":")
		spec.Nodes[node] = strings.FieldsFunc(gpus, func(r rune) bool { return r == ',' })
	}
	l.send(event.Event{Type: event.TypeJob, Job: id, Spec: new(spec)})
	l.now, spec.State = l.now.Add(50*time.Second), event.StateFailed
	switch class := map[string]event.ErrorClass{launch: event.ClassCUDAError, cuDNN: event.ClassCUDAError, peerErr: event.ClassNCCLError}[ending]; ending {
	case works:
		spec.State = event.StateCompleted
	case exits:
		spec.ExitCode = 1
	default:
		l.send(event.Event{Type: event.TypeError, Source: event.SourceLog, Job: id, Class: class, Text: ending})
	}
	l.send(event.Event{Type: event.TypeJob, Job: id, Spec: &spec})
	l.wait(30, 15, 15, 20)
}

// each runs one job for each of some users.
func (l *ledger) each(users, place, ending string) {
	for user := range strings.FieldsSeq(users) {
		l.run(user, place, ending)
	}
}

// suspects lists the places that are under suspicion now.
func (l *ledger) suspects() (places []string) {
	for _, i := range l.incidents {
		for _, f := range i.Findings {
			if f.Kind == "node_suspect" && !f.Closed {
				places = append(places, strings.TrimSuffix(f.Node+":"+f.Device, ":"))
			}
		}
	}
	slices.Sort(places)
	return places
}

func (l *ledger) wantSuspects(t *testing.T, places ...string) {
	t.Helper()
	if got := l.suspects(); !slices.Equal(got, places) {
		t.Fatalf("after %d jobs the suspects are %q, want %q", l.jobs, got, places)
	}
}

func TestANodeThatKillsThreeUsersJobsStandsUntilItIsRepaired(t *testing.T) {
	l := newLedger()
	l.each("ann bob", "n2", works)
	l.each("ann bob", "n1", launch)
	l.wantSuspects(t)
	l.Engine = restart(t, l.Engine, siteSettings())
	l.run("cy", "n1", launch)
	l.wantSuspects(t, "n1")
	l.only(t, "node_suspect", "Jobs 3, 4 and 5: n1 keeps failing jobs")
	l.says(t, "oncall", "Its last 3 jobs failed, for 3 users", "Elsewhere, 0 of 2", "Drain n1,", "jobwatch repaired n1")

	l.Engine = restart(t, l.Engine, siteSettings())
	l.run("dee", "n1", exits)
	l.says(t, "dee", "n1 keeps failing jobs", "probably not your code", "--exclude=n1", "!ann")
	l.run("eve", "n1", ownBug)
	l.says(t, "eve", "KeyError", "!keeps failing")
	l.run("fay", "n1", works)
	l.to("fay").expect(t)
	l.wait(30 * 86400)
	l.wantSuspects(t, "n1")

	l.send(event.Event{Type: event.TypeCommand, Node: "n1", Command: &event.Command{Action: event.ActionRepaired, By: "root", Operator: true}})
	l.wait(15, 15)
	l.says(t, "oncall", "[Repaired]")
	l.run("ann", "n1", launch)
	l.wantSuspects(t)
}

func TestANewClusterNeedsNoHistoryToNameANode(t *testing.T) {
	l := newLedger()
	l.each("ann bob cy", "n1", launch)
	l.wantSuspects(t, "n1")
	l.says(t, "oncall", "No job is known to have failed so elsewhere.", "!0 of 0")

	l = newLedger()
	l.run("dee", "n2", launch)
	l.each("ann bob cy", "n1", launch)
	l.wait(1800, 15)
	l.wantSuspects(t)
}

func TestTheSummaryCountsFromTheFirstFailure(t *testing.T) {
	l := newLedger()
	l.each(strings.Repeat("dee eve ", 5), "n1", works)
	l.each("dee eve", "n2", works)
	l.each("ann ann bob", "n1", launch)
	l.run("dee", "n1", works)
	l.run("cy", "n1", launch)
	l.says(t, "oncall", "Of its last 5 jobs, 4 failed, for 3 users")
}

func TestOwnersHearOfTheNodeAfterTheirOwnIncidentsAreOver(t *testing.T) {
	l := newLedger()
	l.each("ann bob", "n2", works)
	l.run("ann", "n1", launch)
	l.run("eve", "n1", ownBug)
	l.run("bob", "n1", launch)
	l.wait(3600, 3600, 15)
	l.Engine = restart(t, l.Engine, siteSettings())
	l.run("cy", "n1", launch)
	l.says(t, "oncall", "Jobs 3, 5 and 6: n1 keeps failing jobs")
	for _, owner := range []string{"ann", "bob", "cy"} {
		l.says(t, owner, "n1 keeps failing jobs", "probably not your code")
	}
	l.says(t, "eve", "KeyError", "!keeps failing")
}

func TestSuccessesInARowClearASuspectOfVagueFailuresOnly(t *testing.T) {
	for ending, want := range map[string][]string{exits: nil, launch: {"n1:2"}} {
		l := newLedger()
		l.each(strings.Repeat("ann bob ", 20), "n2", works)
		l.each("ann bob cy dee eve fay", "n1:2", ending)
		l.each(strings.Repeat("ann ", 7), "n1:2", works)
		l.run("gus", "n1:2", ending)
		l.each(strings.Repeat("ann ", 7), "n1:2", works)
		l.each("ann bob", "n1:3", works)
		l.wantSuspects(t, "n1:2")
		l.Engine = restart(t, l.Engine, siteSettings())
		l.run("ann", "n1:2", works)
		l.wantSuspects(t, want...)
		if want == nil {
			l.says(t, "oncall", "Jobs have since kept succeeding there.")
		}
	}
}

func TestANodeThatAloneLosesAFileSystemIsASuspect(t *testing.T) {
	l := newLedger()
	for user := range strings.FieldsSeq("ann bob cy dee") {
		l.each("eve fay gus", "n2", works)
		l.run(user, "n1", ioError)
	}
	l.wantSuspects(t, "n1")
	l.says(t, "oncall", "!errors of a GPU")
}

func TestASuccessAfterAFileSystemsOutageBlamesNoNode(t *testing.T) {
	var actors []actor
	for n := range 40 {
		actors = append(actors, jobOn(0, fmt.Sprint(100+n), event.StateRunning, "n2"), jobOn(10, fmt.Sprint(100+n), event.StateCompleted))
	}
	for n, job := range []string{"1", "2", "3"} {
		actors = append(actors, jobOn(0, job, event.StateRunning, "n1"), raises(200+60*n, job, "", ioError), jobOn(202+60*n, job, event.StateFailed))
	}
	o := play(scene(500, append(actors, jobOn(324, "9", event.StateRunning, "n2"), jobOn(326, "9", event.StateCompleted))...))
	if mails := fmt.Sprint(o.mails()); strings.Contains(mails, "node_suspect") || !strings.Contains(mails, "training_crashed") {
		t.Error(mails)
	}
}

func TestARebootThatOnlyTheSchedulerSawEndsASuspicion(t *testing.T) {
	l := newLedger()
	l.run("ann", "n2", works)
	l.each("ann bob cy", "n1", launch)
	for _, c := range []struct {
		booted time.Time
		want   []string
	}{{start, []string{"n1"}}, {l.now, nil}} {
		l.send(event.Event{Type: event.TypeNode, Node: "n1", NodeStatus: &event.NodeStatus{State: event.NodeUp, Booted: c.booted}})
		l.wait(15)
		l.wantSuspects(t, c.want...)
	}
}

func TestOneGPUIsNamedAmongItsHealthyNeighbours(t *testing.T) {
	l := newLedger()
	for i, user := range []string{"ann", "bob", "cy"} {
		l.each("dee eve", "n1:0", works)
		l.run(user, []string{"n1:2", "n1:2,3", "n1:1,2"}[i], launch)
	}
	l.wantSuspects(t, "n1:2")
	l.run("fay", "n1:3", launch)
	l.says(t, "fay", "!keeps failing")
	l.wantSuspects(t, "n1:2")
}

func TestMultiNodeJobsPointAtWhatTheyShare(t *testing.T) {
	healthy := func() *ledger {
		l := newLedger()
		for range 15 {
			l.each("ann bob", "n7 n8", works)
		}
		return l
	}
	l := healthy()
	l.run("ann", "n1 n3", peerErr)
	l.run("bob", "n1 n2 n3", peerErr)
	l.run("cy", "n3 n4", peerErr)
	l.wantSuspects(t, "n3")
	l.each("dee eve fay", "n1 n3", peerErr)
	l.wantSuspects(t, "n3")

	l = healthy()
	l.each("ann bob cy", "n1 n2", peerErr)
	l.wantSuspects(t)
	l.run("dee", "n1 n2", peerErr)
	l.wantSuspects(t, "n1", "n2")
	l.only(t, "node_suspect", "Jobs 31, 32 and 2 more: n1 keeps failing jobs, like 1 more node")
}

func TestWhatBlamesNoNode(t *testing.T) {
	const users = "ann bob cy dee eve"
	for name, story := range map[string]func(*ledger){
		"their own bugs":         func(l *ledger) { l.each(users, "n1", ownBug) },
		"one user's sweep":       func(l *ledger) { l.each(strings.Repeat("ann ", 40), "n1", launch) },
		"two users' sweeps":      func(l *ledger) { l.each(strings.Repeat("ann bob ", 20), "n1", launch) },
		"a partition for tests":  func(l *ledger) { l.partition = "debug"; l.each(users+" fay gus hal", "n1", exits) },
		"a class's exit codes":   func(l *ledger) { l.each("s1 s2 s3 s4", "n1", exits) },
		"a file system's outage": func(l *ledger) { l.each(users+" fay gus hal", "n1", ioError) },
		"a bad module": func(l *ledger) {
			for user := range strings.FieldsSeq(users) {
				for _, node := range []string{"n1", "n2", "n3"} {
					l.run(user, node, launch)
				}
			}
		},
		"users who fail everywhere": func(l *ledger) {
			for n := range 6 {
				l.run([]string{"x", "y", "z"}[n%3], fmt.Sprint("m", n), launch)
			}
			l.wait(86400)
			l.each(users, "n9", works)
			l.each("x y z", "n1", launch)
		},
		"a fault that is known": func(l *ledger) {
			l.send(event.Event{Type: event.TypeDevice, Node: "n1", Device: "0", Values: event.Values{{Signal: event.GPUXid, Number: 79}}})
			l.each(users, "n1:0", launch)
		},
	} {
		l := newLedger()
		l.each(users+" "+users, "n9", works)
		story(l)
		if mails := fmt.Sprint(l.mails()); strings.Contains(mails, "node_suspect") {
			t.Errorf("%s: %s, of %v", name, mails, l.suspects())
		}
	}
}

func TestOneEventThatEndsThreeJobsIsOneFailure(t *testing.T) {
	actors := []actor{jobOn(0, "9", event.StateRunning, "n2"), jobOn(100, "9", event.StateCompleted)}
	for _, job := range []string{"1", "2", "3"} {
		actors = append(actors, jobOn(0, job, event.StateRunning, "n1"), raises(600, job, event.ClassCUDAError, launch), jobOn(605, job, event.StateFailed))
	}
	o := play(scene(800, actors...))
	o.to("oncall").expect(t)
}

func TestASuspectIsClearedWhenItsFailuresSpread(t *testing.T) {
	l := newLedger()
	l.each("ann bob", "n2", works)
	l.each("ann bob cy", "n1", launch)
	l.wantSuspects(t, "n1")
	l.each("dee eve fay", "n2", launch)
	l.each("ann bob cy", "n3", launch)
	l.wantSuspects(t)
	l.to("oncall").expect(t, "oncall opened node_suspect", "oncall resolved node_suspect "+incident.OutcomeWithdrawn)
}

func TestJobsThatDieAsTheyStartWaitForOneThatStartsWellElsewhere(t *testing.T) {
	for name, then := range map[string]func(*ledger){
		"one does":   func(l *ledger) { l.run("dee", "n2", works) },
		"none comes": func(l *ledger) { l.wait(1800, 15) },
	} {
		t.Run(name, func(t *testing.T) {
			l := newLedger()
			l.each("ann bob", "n2", works)
			l.wait(3600)
			l.each("ann bob cy", "n1", cuDNN)
			l.wantSuspects(t)
			then(l)
			l.wantSuspects(t, "n1")
		})
	}
}
