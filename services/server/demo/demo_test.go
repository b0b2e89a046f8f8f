package demo

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/control"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var opening = time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)

// rig joins the simulated cluster to an engine as the service does, on a clock of its own.
type rig struct {
	*cluster
	t         *testing.T
	engine    *engine.Engine
	clock     time.Time
	incidents map[string]incident.Incident
	// jobs has the latest word on the last run of each name.
	jobs map[string]engine.Job
}

func newRig(t *testing.T, at position) *rig {
	r := &rig{
		cluster: &cluster{dir: t.TempDir()}, t: t, engine: engine.New(Settings(settings.Default()).Engine()), clock: opening,
		incidents: map[string]incident.Incident{}, jobs: map[string]engine.Job{},
	}
	r.begin(at, opening)
	return r
}

func (r *rig) run(length time.Duration) {
	for end := r.clock.Add(length); r.clock.Before(end); r.clock = r.clock.Add(time.Second) {
		r.apply([]event.Event{{Type: event.TypeTick, Time: r.clock}})
		for r.now().Before(r.clock) {
			r.apply(r.catchUp(r.clock))
		}
	}
}

func (r *rig) apply(events []event.Event) {
	for i := range events {
		if err := events[i].Validate(); err != nil {
			r.t.Fatalf("%v: %+v", err, events[i])
		}
		events[i].Arrived = r.clock
	}
	out := r.engine.Apply(events)
	for _, inc := range out.Incidents {
		if r.incidents[inc.ID] = inc; inc.MergedInto != "" {
			delete(r.incidents, inc.ID)
		}
	}
	for _, job := range out.Jobs {
		r.jobs[job.Name] = job
	}
	for _, look := range out.Looks {
		for _, node := range look.Nodes {
			r.apply(r.stacks(bus.Look{Job: look.Job, Attempt: look.Attempt}, node, r.clock))
		}
	}
	for _, request := range out.Actions {
		outcome := r.do(&request)
		r.apply([]event.Event{{Type: event.TypeCommand, Time: r.clock, Command: &event.Command{Action: event.ActionActed, ID: request.ID, Status: outcome.Status}}})
	}
}

func (r *rig) do(request *action.Request) control.Outcome {
	step, err := r.Check(r.t.Context(), request)
	if err != nil {
		return control.OutcomeOf("", err)
	}
	return control.OutcomeOf(step(r.t.Context()))
}

// alarms are the incidents that people hear of, in the order opened.
func (r *rig) alarms() []incident.Incident {
	all := slices.SortedFunc(maps.Values(r.incidents), func(a, b incident.Incident) int { return a.Opened.Compare(b.Opened) })
	return slices.DeleteFunc(all, func(inc incident.Incident) bool { return inc.Severity == event.Info })
}

func (r *rig) wantAlarms(want ...string) {
	r.t.Helper()
	var got []string
	for _, inc := range r.alarms() {
		got = append(got, fmt.Sprint(inc.State, " ", inc.Cause.Kind))
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("at %s the incidents are\n%q, want\n%q", r.clock.Sub(opening), got, want)
	}
}

func TestAHangIsFoundThoughItsStacksOvertakeTheBacklog(t *testing.T) {
	r := newRig(t, position{})
	// A look is answered as soon as the last minute is simulated, while most of that is still on its way.
	for r.now().Before(r.clock) {
		for events := range slices.Chunk(r.catchUp(r.clock), 100) {
			r.apply(events)
		}
	}
	r.run(30 * time.Second)
	if !slices.ContainsFunc(r.alarms(), func(i incident.Incident) bool { return strings.HasPrefix(i.Title, "Job 4201 has hung: rank 5") }) {
		t.Error("job 4201's hang was taken for its usual rest")
	}
}

func TestTheStoryIsToldInNinetySecondsAndNothingElseIsInHours(t *testing.T) {
	r := newRig(t, position{})
	r.script.nextFault = opening.Add(longestRun)
	r.run(90 * time.Second)
	r.wantAlarms("open node_suspect", "resolved metadata_stall", "resolved retransmit_spike", "resolved training_crashed",
		"open gpu_throttling", "open training_stalled", "open loss_nonfinite", "resolved training_stalled")
	alarms := r.alarms()
	if suspect := alarms[0]; len(suspect.Jobs) != 4 || r.engine.Overview().Histories["n07"].Now().State != event.NodeDrained {
		t.Errorf("the suspect has failed %d jobs, or is not drained", len(suspect.Jobs))
	}
	if summary := alarms[0].Findings[0].Summary; !strings.Contains(summary, "All of them held GPUs 0, 1, 2, 3.") {
		t.Errorf("of the suspect it is said: %s", summary)
	}
	if crash := alarms[3].Findings[0]; !strings.Contains(crash.Advice, "15.66 GiB") {
		t.Errorf("the crash is not diagnosed: %+v", crash)
	}
	if hang := alarms[5].Findings[0]; hang.Rank == nil || *hang.Rank != 5 || len(hang.Stacks) != 2 || len(hang.Stacks[0].Frames) == 0 {
		t.Errorf("the hang has no rank's stack: %+v", hang)
	}
	if acts := alarms[7].Actions; len(acts) != 1 || acts[0].Act != event.ActRequeue || acts[0].Status != event.ActDone {
		t.Errorf("the night was not saved: %+v", acts)
	}
	night, hungAt := r.jobs["overnight-pretrain"], *alarms[7].Jobs[0].LastStep
	if step := night.Progress.LastStep; night.Attempt != 1 || step == nil || *step > hungAt || *step < hungAt*3/4 {
		t.Errorf("a job that hung at step %d has not resumed from its checkpoint: %+v", hungAt, night)
	}

	r.run(3 * time.Hour)
	if later := r.alarms(); len(later) != len(alarms) || slices.ContainsFunc(later, func(inc incident.Incident) bool { return inc.State == incident.StateOpen }) {
		r.wantAlarms("the same, all resolved")
	}
	if night = r.jobs[night.Name]; night.Over() || *night.Progress.LastStep < 4*hungAt || night.Progress.ExpectedEnd.After(night.Deadline) {
		t.Errorf("the requeued job has not gone on: %+v", night)
	}
	if sweep, pipeline := r.jobs["lr-sweep"], r.jobs["protein-pipeline"]; sweep.Array == "" || sweep.State != event.StateCompleted ||
		pipeline.Progress.Stage.Number < 2 || pipeline.State != event.StateCompleted {
		t.Errorf("the array ended as %+v, and the job of three stages as %+v", sweep, pipeline)
	}
}

func TestMoreFaultsFollowTheStory(t *testing.T) {
	r := newRig(t, position{})
	r.run(4 * faultEvery)
	if alarms := r.alarms(); !alarms[len(alarms)-1].Opened.After(opening.Add(faultEvery)) {
		t.Errorf("the last of %d incidents is %s", len(alarms), alarms[len(alarms)-1].Title)
	}
}

func TestARestartGoesOnWhereItStopped(t *testing.T) {
	first := newRig(t, position{})
	first.run(time.Minute)
	stop := &action.Request{Act: event.ActStop, Job: action.Job{ID: first.jobs["diffusion"].Job}}
	if err := first.markFed(); err != nil || first.Shows(t.Context(), stop) || first.do(stop).Status != event.ActDone {
		t.Fatalf("the job was not stopped (%v)", err)
	}
	saved, err := loadPosition(first.dir)
	second := &cluster{}
	if err != nil || len(saved.Orders) != 2 || second.begin(saved, first.clock) || !second.Shows(t.Context(), stop) {
		t.Fatalf("%+v was not resumed (%v)", saved, err)
	}
	// NaN equals nothing, so the events are compared as text.
	describe := func(events []event.Event) (lines []string) {
		for _, e := range events {
			lines = append(lines, fmt.Sprint(e.Type, e.Time.Unix(), e.Node, e.Job, e.Attempt, e.Step, e.Values, e.Spec))
		}
		return lines
	}
	later := first.clock.Add(time.Minute)
	if want := describe(first.catchUp(later)); len(want) == 0 || !slices.Equal(describe(second.catchUp(later)), want) {
		t.Error("the events after a restart differ")
	}
	for _, request := range []*action.Request{stop, {Act: event.ActSignal, Job: action.Job{ID: "4200", Attempt: 1}}, {Act: event.ActDrain, Node: "n01"}} {
		if outcome := first.do(request); outcome.Status != event.ActHeld {
			t.Errorf("%+v gave %+v", request, outcome)
		}
	}
	for _, e := range first.catchUp(opening.Add(5 * time.Hour)) {
		if len(e.Values) > 0 {
			t.Fatalf("a sample from hours ago was kept: %+v", e)
		}
	}
}

func TestAnOldPositionBeginsAnotherSimulationClearOfIt(t *testing.T) {
	dir := t.TempDir()
	load := func(version int) (position, error) {
		text := fmt.Sprintf(`{"version":%d,"start":"2026-03-02T08:00:00Z","fed":"2026-03-02T09:59:00Z","first_job":4200}`, version)
		if err := os.WriteFile(filepath.Join(dir, positionFile), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return loadPosition(dir)
	}
	for version, now := range map[int]time.Time{1: opening, positionVersion: opening.Add(48 * time.Hour)} {
		old, err := load(version)
		if c := (&cluster{}); err != nil || !c.begin(old, now) || c.at.FirstJob < 5200 || c.at.Start.Before(old.Fed) || c.at.Start.Before(now.Add(-history)) {
			t.Errorf("after version %d the position is %+v (%v)", version, c.at, err)
		}
	}
	if _, err := load(9); err == nil || !strings.Contains(err.Error(), "afresh") {
		t.Errorf("an unknown version gave %v", err)
	}
}

func TestNoSettingReachesOutside(t *testing.T) {
	site := settings.Default()
	site.Server.DataDir, site.InfluxDB.URL, site.API.Socket = "/var/lib/jobwatch", "http://influx.example.org", "/run/jobwatch.sock"
	site.Alerting.Operators.Email = route.List{"oncall@example.org"}
	if got := Settings(site); !reflect.DeepEqual(got, Settings(settings.Default())) || got.Server.DataDir != DataDir {
		t.Errorf("the demo took some of the site's settings: %+v", got)
	}
}
