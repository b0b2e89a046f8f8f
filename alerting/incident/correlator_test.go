package incident

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestWhatExplainsWhat(t *testing.T) {
	type pair = func(w *world) (cause, symptom event.Finding)
	slow := func(w *world) event.Finding { return w.inJob("step_slowdown", "1", "is slower") }
	stall := func(w *world) event.Finding { return w.inJob("training_stalled", "1", "has stalled") }
	xid := func(w *world) event.Finding { return w.onDevice("gpu_fault", event.FamilyGPU, "n01", "0") }
	port := func(w *world, kind event.Kind) event.Finding {
		return w.onDevice(kind, event.FamilyNetwork, "n01", "mlx5_0/1")
	}
	for name, c := range map[string]struct {
		findings pair
		joined   bool
	}{
		"retransmits, slow AllReduce": {func(w *world) (_, _ event.Finding) {
			return port(w, "retransmit_spike"), w.inJob("allreduce_slow", "1", "")
		}, true},
		"metadata stall, stall": {func(w *world) (_, _ event.Finding) {
			return w.onDevice("metadata_stall", event.FamilyStorage, "n01", "scratch"), stall(w)
		}, true},
		"Xid, crash":           {func(w *world) (_, _ event.Finding) { return xid(w), w.crash("1", event.ClassCUDAError) }, true},
		"hang, NCCL timeout":   {func(w *world) (_, _ event.Finding) { return stall(w), w.crash("1", event.ClassNCCLTimeout) }, true},
		"out of memory, hang":  {func(w *world) (_, _ event.Finding) { return w.crash("1", event.ClassCUDAOOM), stall(w) }, true},
		"hang with throttling": {func(w *world) (_, _ event.Finding) { return stall(w), w.throttled("n01", "0") }, true},
		"dead node, hang":      {func(w *world) (_, _ event.Finding) { return w.onDevice("telemetry_lost", "", "n01", ""), stall(w) }, true},
		"dead fan, throttling": {func(w *world) (_, _ event.Finding) {
			return w.onDevice("node_hardware", event.FamilyNode, "n01", "Fan1"), w.throttled("n01", "3")
		}, true},
		"NaN loss, NaN gradients": {func(w *world) (_, _ event.Finding) {
			return w.inJob("loss_nonfinite", "1", ""), w.inJob("gradient_anomaly", "1", "")
		}, true},
		"a loss that jumps and stays": {func(w *world) (_, _ event.Finding) {
			later := w.inJob("loss_divergence", "1", "")
			later.Detected = later.Detected.Add(time.Second)
			return w.inJob("loss_spike", "1", ""), later
		}, true},
		"slow storage, stall of a buffered log": {func(w *world) (_, _ event.Finding) {
			buffered := stall(w)
			buffered.Onset = buffered.Onset.Add(-25 * time.Minute)
			return w.onDevice("storage_slow", event.FamilyStorage, "n01", "scratch"), buffered
		}, true},
		"slow AllReduce, slowdown of long steps": {func(w *world) (_, _ event.Finding) {
			rough := slow(w)
			rough.Onset, rough.Detected = rough.Onset.Add(-4*time.Minute), rough.Detected.Add(25*time.Minute)
			return w.inJob("allreduce_slow", "1", ""), rough
		}, true},
		"the neighbour's GPU": {func(w *world) (_, _ event.Finding) { return w.throttled("n01", "3"), slow(w) }, false},
		"throttling, NaN": {func(w *world) (_, _ event.Finding) {
			return w.throttled("n01", "0"), w.inJob("loss_nonfinite", "1", "")
		}, false},
		"bad link, out of memory": {func(w *world) (_, _ event.Finding) {
			return port(w, "link_degraded"), w.crash("1", event.ClassCUDAOOM)
		}, false},
		"throttling, retransmits": {func(w *world) (_, _ event.Finding) { return w.throttled("n01", "0"), port(w, "retransmit_spike") }, false},
		"two nodes' hot GPUs":     {func(w *world) (_, _ event.Finding) { return w.throttled("n01", "0"), w.throttled("n02", "0") }, false},
		"straggler on another node": {func(w *world) (_, _ event.Finding) {
			straggler := w.inJob("straggler", "1", "")
			straggler.Node = "n02"
			return w.throttled("n01", "0"), straggler
		}, false},
		"slow long before the heat": {func(w *world) (_, _ event.Finding) {
			early := slow(w)
			early.Onset = early.Onset.Add(-10 * time.Minute)
			return w.throttled("n01", "0"), early
		}, false},
		"old link warning, hang": {func(w *world) (_, _ event.Finding) {
			old := port(w, "link_degraded")
			old.Onset = old.Onset.Add(-48 * time.Hour)
			return old, stall(w)
		}, false},
	} {
		for _, causeFirst := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				w := newWorld(t)
				w.start("1", "vision", on("n01:0", "n02:0"))
				cause, symptom := c.findings(w)
				if causeFirst {
					w.report(cause, symptom)
				} else {
					w.report(symptom, cause)
				}
				w.pass(soon)
				if c.joined {
					equal(t, "the cause", w.incidents(1)[0].Cause.Kind, cause.Kind)
				} else {
					w.incidents(2)
				}
			})
		}
	}
}

func TestAnIncidentOfAWholeClusterStaysWithinOneMessage(t *testing.T) {
	w := newWorld(t)
	for n := range 3000 {
		id, node := fmt.Sprint(n), fmt.Sprintf("n%04d", n)
		w.start(id, "vision", on(node+":0"))
		w.report(w.onDevice("metadata_stall", event.FamilyStorage, node, "scratch"))
	}
	w.pass(7 * time.Second)
	incident := w.incidents(1)[0]
	if line, _ := json.Marshal(incident); len(line) > 700<<10 || len(incident.Jobs)+incident.MoreJobs != 3000 {
		t.Errorf("%d bytes for %d and %d more jobs", len(line), len(incident.Jobs), incident.MoreJobs)
	}
	if view, ok := incident.For(Viewer{User: "u1400"}); !ok || view.Cause.Kind != "metadata_stall" {
		t.Errorf("a job whose finding is not listed sees %+v", view)
	}
}

func TestTheSameRailOnManyNodesPointsAtOneSwitch(t *testing.T) {
	w := newWorld(t)
	w.report(w.onDevice("retransmit_spike", event.FamilyNetwork, "n01", "mlx5_2/1"), w.onDevice("retransmit_spike", event.FamilyNetwork, "n02", "mlx5_2/1"))
	w.pass(soon)
	second := w.incidents(2)[1]
	w.report(w.onDevice("link_degraded", event.FamilyNetwork, "n03", "mlx5_2/1"), w.onDevice("retransmit_spike", event.FamilyNetwork, "n04", "mlx5_5/1"))
	w.pass(soon)
	rail := w.incidents(2)[0]
	equal(t, "the title", rail.Title, "mlx5_2/1 has link_degraded across 3 nodes, which points at one leaf switch")
	equal(t, "where the second id leads", w.stored[second.ID].MergedInto, rail.ID)
}

func TestTheOrderOfArrivalDoesNotChangeTheIncidents(t *testing.T) {
	outcome := func(seed uint64) []string {
		w := newWorld(t)
		steps := []func(){
			func() { w.start("1", "vision", on("n01:0", "n02:0")) },
			func() { w.start("2", "speech", on("n02:1", "n03:0")) },
		}
		for _, f := range []event.Finding{
			w.throttled("n01", "0"), w.inJob("step_slowdown", "1", "is slower"), w.inJob("loss_nonfinite", "1", "has NaN"),
			w.onDevice("metadata_stall", event.FamilyStorage, "n03", "home"), w.onDevice("metadata_stall", event.FamilyStorage, "n09", "home"),
			w.inJob("training_stalled", "2", "has stalled"), w.crash("2", event.ClassNCCLTimeout),
		} {
			steps = append(steps, func() { w.report(f) })
		}
		random := rand.New(rand.NewPCG(seed, 0))
		for _, n := range random.Perm(len(steps)) {
			steps[n]()
			w.pass(time.Duration(random.IntN(12)) * time.Second)
		}
		w.pass(soon)
		var titles []string
		for _, incident := range w.incidents(3) {
			titles = append(titles, fmt.Sprint(incident.Title, len(incident.Findings)))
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

func TestSecretsAreMaskedAndOrdinaryErrorsAreNot(t *testing.T) {
	secret := strings.Repeat("a1B2", 8)
	for _, text := range []string{
		"hf_" + secret, "xoxb-" + secret, "Authorization: Bearer " + secret, "WANDB_API_KEY=" + secret, `{"token": "` + secret + `"}`,
		"https://me:" + secret + "@example.org/data", "train.py --hf-token " + secret, "password: " + secret,
	} {
		if got := presentable(event.Finding{Quote: text}).Quote; strings.Contains(got, secret[:8]) || !strings.Contains(got, "[masked]") {
			t.Errorf("%q is quoted as %q", text, got)
		}
	}
	for _, text := range []string{"KeyError: 'input_ids'", "max_tokens=4096 pad_token: None", "CUDA out of memory. Tried to allocate 2.00 GiB"} {
		equal(t, "the quote", presentable(event.Finding{Quote: text}).Quote, text)
	}
}
