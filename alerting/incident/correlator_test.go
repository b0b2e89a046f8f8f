package incident_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident/incidenttest"
	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestWhatExplainsWhat(t *testing.T) {
	type pair = func(w *incidenttest.World) (cause, symptom event.Finding)
	slow := func(w *incidenttest.World) event.Finding { return w.InJob("step_slowdown", "1", "is slower") }
	stall := func(w *incidenttest.World) event.Finding { return w.InJob("training_stalled", "1", "has stalled") }
	xid := func(w *incidenttest.World) event.Finding { return w.OnDevice("gpu_fault", event.FamilyGPU, "n01", "0") }
	port := func(w *incidenttest.World, kind event.Kind) event.Finding {
		return w.OnDevice(kind, event.FamilyNetwork, "n01", "mlx5_0/1")
	}
	for name, c := range map[string]struct {
		findings pair
		joined   bool
	}{
		"retransmits, slow AllReduce": {func(w *incidenttest.World) (_, _ event.Finding) {
			return port(w, "retransmit_spike"), w.InJob("allreduce_slow", "1", "")
		}, true},
		"metadata stall, stall": {func(w *incidenttest.World) (_, _ event.Finding) {
			return w.OnDevice("metadata_stall", event.FamilyStorage, "n01", "scratch"), stall(w)
		}, true},
		"Xid, crash": {func(w *incidenttest.World) (_, _ event.Finding) { return xid(w), w.Crash("1", event.ClassCUDAError) }, true},
		"hang, NCCL timeout": {func(w *incidenttest.World) (_, _ event.Finding) {
			return stall(w), w.Crash("1", event.ClassNCCLTimeout)
		}, true},
		"out of memory, hang":  {func(w *incidenttest.World) (_, _ event.Finding) { return w.Crash("1", event.ClassCUDAOOM), stall(w) }, true},
		"hang with throttling": {func(w *incidenttest.World) (_, _ event.Finding) { return stall(w), w.Throttled("n01", "0") }, true},
		"dead node, hang": {func(w *incidenttest.World) (_, _ event.Finding) {
			return w.OnDevice("telemetry_lost", "", "n01", ""), stall(w)
		}, true},
		"dead fan, throttling": {func(w *incidenttest.World) (_, _ event.Finding) {
			return w.OnDevice("node_hardware", event.FamilyNode, "n01", "Fan1"), w.Throttled("n01", "3")
		}, true},
		"NaN loss, NaN gradients": {func(w *incidenttest.World) (_, _ event.Finding) {
			return w.InJob("loss_nonfinite", "1", ""), w.InJob("gradient_anomaly", "1", "")
		}, true},
		"a loss that jumps and stays": {func(w *incidenttest.World) (_, _ event.Finding) {
			later := w.InJob("loss_divergence", "1", "")
			later.Detected = later.Detected.Add(time.Second)
			return w.InJob("loss_spike", "1", ""), later
		}, true},
		"slow storage, stall of a buffered log": {func(w *incidenttest.World) (_, _ event.Finding) {
			buffered := stall(w)
			buffered.Onset = buffered.Onset.Add(-25 * time.Minute)
			return w.OnDevice("storage_slow", event.FamilyStorage, "n01", "scratch"), buffered
		}, true},
		"slow AllReduce, slowdown of long steps": {func(w *incidenttest.World) (_, _ event.Finding) {
			rough := slow(w)
			rough.Onset, rough.Detected = rough.Onset.Add(-4*time.Minute), rough.Detected.Add(25*time.Minute)
			return w.InJob("allreduce_slow", "1", ""), rough
		}, true},
		"the neighbour's GPU": {func(w *incidenttest.World) (_, _ event.Finding) { return w.Throttled("n01", "3"), slow(w) }, false},
		"throttling, NaN": {func(w *incidenttest.World) (_, _ event.Finding) {
			return w.Throttled("n01", "0"), w.InJob("loss_nonfinite", "1", "")
		}, false},
		"bad link, out of memory": {func(w *incidenttest.World) (_, _ event.Finding) {
			return port(w, "link_degraded"), w.Crash("1", event.ClassCUDAOOM)
		}, false},
		"throttling, retransmits": {func(w *incidenttest.World) (_, _ event.Finding) {
			return w.Throttled("n01", "0"), port(w, "retransmit_spike")
		}, false},
		"two nodes' hot GPUs": {func(w *incidenttest.World) (_, _ event.Finding) {
			return w.Throttled("n01", "0"), w.Throttled("n02", "0")
		}, false},
		"straggler on another node": {func(w *incidenttest.World) (_, _ event.Finding) {
			straggler := w.InJob("straggler", "1", "")
			straggler.Node = "n02"
			return w.Throttled("n01", "0"), straggler
		}, false},
		"slow long before the heat": {func(w *incidenttest.World) (_, _ event.Finding) {
			early := slow(w)
			early.Onset = early.Onset.Add(-10 * time.Minute)
			return w.Throttled("n01", "0"), early
		}, false},
		"old link warning, hang": {func(w *incidenttest.World) (_, _ event.Finding) {
			old := port(w, "link_degraded")
			old.Onset = old.Onset.Add(-48 * time.Hour)
			return old, stall(w)
		}, false},
	} {
		for _, causeFirst := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				w := incidenttest.NewWorld(t, kinds)
				w.Start("1", "vision", on("n01:0", "n02:0"))
				cause, symptom := c.findings(w)
				if causeFirst {
					w.Report(cause, symptom)
				} else {
					w.Report(symptom, cause)
				}
				w.Pass(soon)
				if c.joined {
					equal(t, "the cause", w.Incidents(1)[0].Cause.Kind, cause.Kind)
				} else {
					w.Incidents(2)
				}
			})
		}
	}
}

func TestStacksAreBoundedAndForTheirOwnJobsPeople(t *testing.T) {
	w := incidenttest.NewWorld(t, kinds)
	for n := range 40 {
		id, node := fmt.Sprint(n), fmt.Sprintf("n%04d", n)
		w.Start(id, "account"+id, on(node+":0"))
		stall := w.InJob("training_stalled", id, "has hung")
		frames := slices.Repeat([]string{fmt.Sprintf("%200s", "of job "+id+".")}, event.MaxFrames)
		stall.Stacks = slices.Repeat([]event.RankGroup{{Ranks: make([]int, 512), Frames: frames}}, event.MaxRankGroups)
		w.Report(w.OnDevice("metadata_stall", event.FamilyStorage, node, "scratch"), stall)
	}
	w.Pass(7 * time.Second)
	inc := w.Incidents(1)[0]
	if line, _ := json.Marshal(inc.Shortened()); len(line) > 400<<10 {
		t.Errorf("it takes %d bytes", len(line))
	}
	first := slices.IndexFunc(inc.Findings, func(f event.Finding) bool { return f.Stacks != nil })
	for n, job := range inc.Jobs {
		// Even a finding that is listed as hurting this job keeps its stacks to its own.
		inc.Jobs[n].Findings = append(job.Findings, first)
		view, _ := inc.For(incident.Viewer{User: job.User})
		if line, _ := json.Marshal(view); bytes.Contains(line, []byte("of job "+inc.Findings[first].Job+".")) != (job.Job == inc.Findings[first].Job) {
			t.Errorf("the owner of job %s sees %.300s", job.Job, line)
		}
	}
}

func TestTheSameRailOnManyNodesPointsAtOneSwitch(t *testing.T) {
	w := incidenttest.NewWorld(t, kinds)
	w.Report(w.OnDevice("retransmit_spike", event.FamilyNetwork, "n01", "mlx5_2/1"), w.OnDevice("retransmit_spike", event.FamilyNetwork, "n02", "mlx5_2/1"))
	w.Pass(soon)
	second := w.Incidents(2)[1]
	w.Report(w.OnDevice("link_degraded", event.FamilyNetwork, "n03", "mlx5_2/1"), w.OnDevice("retransmit_spike", event.FamilyNetwork, "n04", "mlx5_5/1"))
	w.Pass(soon)
	rail := w.Incidents(2)[0]
	equal(t, "the title", rail.Title, "mlx5_2/1 has link_degraded across 3 nodes, which points at one leaf switch")
	equal(t, "where the second id leads", w.Stored[second.ID].MergedInto, rail.ID)
}

func TestTheOrderOfArrivalDoesNotChangeTheIncidents(t *testing.T) {
	outcome := func(seed uint64) []string {
		w := incidenttest.NewWorld(t, kinds)
		steps := []func(){
			func() { w.Start("1", "vision", on("n01:0", "n02:0")) },
			func() { w.Start("2", "speech", on("n02:1", "n03:0")) },
		}
		for _, f := range []event.Finding{
			w.Throttled("n01", "0"), w.InJob("step_slowdown", "1", "is slower"), w.InJob("loss_nonfinite", "1", "has NaN"),
			w.OnDevice("metadata_stall", event.FamilyStorage, "n03", "home"), w.OnDevice("metadata_stall", event.FamilyStorage, "n09", "home"),
			w.InJob("training_stalled", "2", "has stalled"), w.Crash("2", event.ClassNCCLTimeout),
		} {
			steps = append(steps, func() { w.Report(f) })
		}
		random := rand.New(rand.NewPCG(seed, 0))
		for _, n := range random.Perm(len(steps)) {
			steps[n]()
			w.Pass(time.Duration(random.IntN(12)) * time.Second)
		}
		w.Pass(soon)
		var titles []string
		for _, inc := range w.Incidents(3) {
			titles = append(titles, fmt.Sprint(inc.Title, len(inc.Findings)))
		}
		slices.Sort(titles)
		return titles
	}
	want := outcome(0)
	for seed := range uint64(60) {
		if got := outcome(seed); !slices.Equal(got, want) {
			t.Fatalf("seed %d gives %q, want %q", seed, got, want)
		}
	}
}

var kinds = detectors.DefaultSettings().Catalog()

func on(gpus ...string) []string { return gpus }

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

const soon = 15 * time.Second
