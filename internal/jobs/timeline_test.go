package jobs

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func at(seconds int) time.Time { return time.Date(2026, 3, 2, 10, 0, seconds, 0, time.UTC) }

func job(id string, seconds int, state event.State, gpus ...string) *event.Event {
	e := &event.Event{Type: event.TypeJob, Time: at(seconds), Job: id, Spec: &event.JobSpec{State: state, User: "u" + id}}
	if state == event.StateRunning {
		e.Spec.Nodes = map[string][]string{"n01": gpus}
	}
	return e
}

func timelineOf(events ...*event.Event) *Timeline {
	t := &Timeline{}
	for _, e := range events {
		t.Record(e)
	}
	return t
}

func wantHolders(t *testing.T, timeline *Timeline, gpu string, seconds int, want ...string) {
	t.Helper()
	var got []string
	for _, run := range timeline.Holders(nil, "n01", gpu, at(seconds), at(seconds)) {
		got = append(got, run.Job)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Errorf("GPU %q at %d s is held by %v, want %v", gpu, seconds, got, want)
	}
}

func see(timeline *Timeline, index, uuid string, minor float64) {
	timeline.SeeGPU(&event.Event{Node: "n01", Device: index, UUID: uuid, Values: event.Values{{Signal: event.GPUMinor, Number: minor}}})
}

func TestAllocationsAreHalfOpenInAnyOrderOfArrival(t *testing.T) {
	events := []*event.Event{
		job("1", 0, event.StateRunning, "0"), job("1", 50, event.StateRunning, "0"), job("1", 100, event.StateCompleted),
		job("2", 100, event.StateRunning, "0"), job("2", 90, event.StatePending), job("2", 200, event.StateFailed),
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		random.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
		timeline := timelineOf(events...)
		wantHolders(t, timeline, "0", -1)
		wantHolders(t, timeline, "0", 0, "1")
		wantHolders(t, timeline, "0", 99, "1")
		wantHolders(t, timeline, "0", 100, "2")
		wantHolders(t, timeline, "0", 200)
		if len(timeline.Runs) != 2 {
			t.Fatalf("got %d runs, want 2", len(timeline.Runs))
		}
	}
}

func TestAGPUIsFoundByMinorNumberOrUUID(t *testing.T) {
	for _, name := range []string{event.MinorPrefix + "0", "GPU-b"} {
		timeline := timelineOf(job("1", 0, event.StateRunning, name))
		see(timeline, "0", "GPU-a", 4)
		see(timeline, "6", "GPU-b", 0)
		wantHolders(t, timeline, "6", 5, "1")
		wantHolders(t, timeline, "0", 5)
	}
}

func TestProcessesOverruleTheScheduler(t *testing.T) {
	timeline := timelineOf(job("1", 0, event.StateRunning, "0"))
	see(timeline, "0", "GPU-a", 4)
	see(timeline, "6", "GPU-b", 0)
	timeline.Hold(&event.Event{Type: event.TypeHolding, Time: at(30), Job: "1", Node: "n01", GPUs: []string{"GPU-b"}})
	wantHolders(t, timeline, "6", 5, "1")
	wantHolders(t, timeline, "0", 5)
}

func TestGPUsNotYetInUseStayWithTheirJob(t *testing.T) {
	timeline := timelineOf(job("1", 0, event.StateRunning, "0", "1"))
	timeline.Hold(&event.Event{Type: event.TypeHolding, Time: at(30), Job: "1", Node: "n01", GPUs: []string{"0"}})
	wantHolders(t, timeline, "1", 40, "1")
}

func TestAProcessCannotClaimAGPUForAnothersJob(t *testing.T) {
	running := job("1", 0, event.StateRunning, "0")
	running.Spec.UID = new(1001)
	timeline := timelineOf(running)
	timeline.Hold(&event.Event{Type: event.TypeHolding, Time: at(30), Job: "1", Node: "n01", GPUs: []string{"3"}, Spec: &event.JobSpec{UID: new(1002)}})
	wantHolders(t, timeline, "3", 40)
}

func TestAHookMakesAShortJobKnown(t *testing.T) {
	timeline := &Timeline{}
	for _, spec := range []event.JobSpec{{User: "u1", Started: at(0)}, {User: "u1", Ended: at(4)}} {
		timeline.Hold(&event.Event{Type: event.TypeHolding, Time: at(5), Job: "1", Node: "n01", GPUs: []string{"2"}, Spec: &spec})
	}
	wantHolders(t, timeline, "2", 3, "1")
	wantHolders(t, timeline, "2", 4)
}

func TestMIGSlicesOfOneCardHaveTheirOwnHolders(t *testing.T) {
	timeline := timelineOf(job("1", 0, event.StateRunning, "0.1"), job("2", 0, event.StateRunning, "0.2"))
	wantHolders(t, timeline, "0.1", 5, "1")
	wantHolders(t, timeline, "0", 5, "1", "2")
	wantHolders(t, timeline, "1", 5)
}

func TestJobsOnASharedNodeHoldOnlyTheirOwnGPUs(t *testing.T) {
	timeline := timelineOf(job("1", 0, event.StateRunning, "0"), job("2", 0, event.StateRunning, "1"), job("3", 0, event.StateRunning))
	wantHolders(t, timeline, "1", 5, "2")
	wantHolders(t, timeline, "", 5, "1", "2", "3")
}

func TestAnUnnamedGPUGoesOnlyToAJobThatHasThemAll(t *testing.T) {
	for count, want := range map[int][]string{1: nil, 2: {"1"}} {
		running := job("1", 0, event.StateRunning)
		running.Spec.GPUCount = count
		timeline := timelineOf(running)
		see(timeline, "0", "", 0)
		see(timeline, "1", "", 1)
		wantHolders(t, timeline, "1", 5, want...)
	}
}

func TestAGPUKnownByItsAddressGoesToEachJobThatHasThemAll(t *testing.T) {
	const address = "0000:9b:00"
	timeline := timelineOf(
		job("1", 0, event.StateRunning, "0"), job("1", 10, event.StateCompleted),
		job("2", 10, event.StateRunning, "0", "1", "2", "3"), job("2", 20, event.StateFailed), job("3", 10, event.StateRunning),
		job("4", 20, event.StateRunning, "0", "1"), job("4", 30, event.StateCompleted),
		job("5", 30, event.StateRunning, "0", "1", "2", "3"))
	wantHolders(t, timeline, address, 5)
	wantHolders(t, timeline, address, 15, "2")
	wantHolders(t, timeline, address, 25)
	if got := timeline.Holders(nil, "n01", address, at(0), at(99)); len(got) != 2 {
		t.Errorf("%d runs held it, want 2 and 5", len(got))
	}
	see(timeline, "4", "", 4)
	for _, index := range []string{"0", "1", "2", "3"} {
		see(timeline, index, "", 0)
	}
	wantHolders(t, timeline, address, 15)
}

func TestEachAttemptOfARequeuedJobIsARun(t *testing.T) {
	for _, attempt := range []int{0, 1} {
		again := job("1", 300, event.StateRunning, "1")
		again.Attempt = attempt
		timeline := timelineOf(job("1", 0, event.StateRunning, "0"), job("1", 100, event.StateRequeued), again)
		wantHolders(t, timeline, "0", 50, "1")
		wantHolders(t, timeline, "0", 310)
		wantHolders(t, timeline, "1", 310, "1")
		if first, second := timeline.Find("1", 0, at(50)), timeline.Find("1", attempt, at(310)); first == second || first.Key == second.Key {
			t.Errorf("with attempt %d the two runs are one", attempt)
		}
	}
}

func TestANewStartEndsARunWhoseEndWasMissed(t *testing.T) {
	first, second := job("1", 10, event.StateRunning, "0"), job("1", 310, event.StateRunning, "1")
	first.Spec.Started, second.Spec.Started = at(0), at(300)
	timeline := timelineOf(first, second)
	wantHolders(t, timeline, "0", 299, "1")
	wantHolders(t, timeline, "0", 300)
}

func TestAJobIsFoundByAnyOfItsIDs(t *testing.T) {
	timeline := &Timeline{}
	early := timeline.Note(&event.Event{Job: "2653325_1"})
	for id, alias := range map[string]string{"2653326": "2653325_1", "2653327": "2653325_2", "89": "88+1", "272[0].server": "272[0]"} {
		e := job(id, 0, event.StateRunning)
		e.Spec.Aliases = []string{alias}
		run, _ := timeline.Record(e)
		if timeline.Find(alias, 0, at(1)) != run || timeline.Find(id, 0, at(1)) != run || run.Job != id {
			t.Errorf("%s and %s do not find one run", id, alias)
		}
	}
	if early.User != "u2653326" || len(timeline.Runs) != 4 {
		t.Errorf("the run first known by its alias is %+v, of %d runs", early, len(timeline.Runs))
	}
}

func TestAJobThatShrinksGivesUpItsNode(t *testing.T) {
	smaller := job("1", 100, event.StateRunning)
	smaller.Spec.Nodes = map[string][]string{"n02": {"0"}}
	timeline := timelineOf(job("1", 0, event.StateRunning, "0"), smaller)
	wantHolders(t, timeline, "0", 99, "1")
	wantHolders(t, timeline, "0", 100)
}

func TestARanksUUIDBecomesAnIndexOnceItIsKnown(t *testing.T) {
	timeline := &Timeline{}
	see(timeline, "3", "GPU-a", 0)
	for uuid, want := range map[string]string{"GPU-a": "3", "GPU-b": ""} {
		e := event.Event{Type: event.TypeStep, Node: "n01", UUID: uuid}
		timeline.NameGPU(&e)
		if e.Device != want {
			t.Errorf("%s is GPU %q, want %q", uuid, e.Device, want)
		}
	}
}
