package web

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestSilenceIsUnknownOnEveryPageUntilItEnds(t *testing.T) {
	t.Parallel()
	r := start(t, "detectors: {telemetry_lost: {min_silence: 1500ms, disabled: true}}", Options{})
	r.StartJob(t, "101", "ann", "vision", "n01")
	step := 0
	// feed keeps the job and three nodes reporting until its page says something.
	feed := func(text string) {
		var sent time.Time
		apitest.Await(t, "the job's page to say "+text, func() bool {
			if time.Since(sent) > 200*time.Millisecond {
				step, sent = step+1, time.Now()
				lines := []string{apitest.Line("heartbeat", 0, `"job":"101","phase":"train"`), apitest.Line("step", 0, `"job":"101","step":%d`, step)}
				for n := range 3 {
					lines = append(lines, apitest.Line("device", 0, `"node":"n0%d","device":"0","values":{"gpu_utilization_ratio":0.9}`, n+1))
				}
				r.Send(t, lines...)
			}
			page := r.expect(t, http.StatusOK, "GET /jobs/101", "", bearer(r.ann))
			return strings.Contains(page, text) && !strings.Contains(page, "last heard")
		})
	}
	feed("No fault found")

	silent := func() {
		r.await(t, "/jobs/101", bearer(r.ann), "the SDK last heard")
		page := r.await(t, "/jobs/101", bearer(r.ann), "No word from many nodes, last heard")
		for _, witness := range []string{"SDK", "GPUs"} {
			if !regexp.MustCompile(`<b>` + witness + `</b> <span class="badge unknown">Unknown</span><p class="muted">[^<]* last heard \d`).MatchString(page) {
				t.Errorf("%s is not unknown:\n%s", witness, page)
			}
		}
		for _, path := range []string{"/jobs/101", "/"} {
			page := r.await(t, path, bearer(r.ann), "Unknown: last heard")
			for _, claim := range []string{"No fault found", "None is open", "None has been found", "3 of 3"} {
				if strings.Contains(page, claim) {
					t.Errorf("%s says %q", path, claim)
				}
			}
		}
		r.await(t, "/incidents", bearer(r.bob), "No word from many nodes")
		r.await(t, "/", bearer(r.Admin), "No word from 3 of 3 nodes")
		listed, err := r.Client(t, r.ann).ListJobs(t.Context(), connect.NewRequest(&v1.ListJobsRequest{}))
		if apitest.Must(t, err); !strings.Contains(listed.Msg.Jobs[0].Unheard, "GPU samples last heard") {
			t.Errorf("the API says that this is unheard: %q", listed.Msg.Jobs[0].Unheard)
		}
	}
	silent()
	r.Stop()
	r.Restart(t)
	silent()
	feed("No fault found")
}

func TestAJobsHealthWeighsWhatIsUnheard(t *testing.T) {
	now := time.Now()
	ago := now.Add(-9 * time.Minute)
	ofRun := func(l engine.Lapse) engine.Overview {
		return engine.Overview{Now: now, Hearing: engine.Hearing{Runs: map[string][]engine.Lapse{"run": {l}}}}
	}
	well, gpus := engine.Overview{Now: now}, ofRun(engine.Lapse{Witness: engine.WitnessGPUs, Heard: ago, Silent: 1, All: 2})
	noScheduler := engine.Overview{Now: now, Hearing: engine.Hearing{Outages: []engine.Lapse{{Witness: engine.WitnessScheduler, Heard: ago}}}}
	const nineMinutes = "Unknown: last heard 9 min"
	for name, c := range map[string]struct {
		overview engine.Overview
		state    event.State
		faults   trouble
		want     string
	}{
		"all is heard":             {well, event.StateRunning, trouble{}, "No fault found"},
		"the engine is behind":     {engine.Overview{Now: ago}, event.StateRunning, trouble{}, nineMinutes},
		"an ended job is not":      {engine.Overview{Now: ago}, event.StateCompleted, trouble{}, "Completed"},
		"no scheduler":             {noScheduler, event.StatePending, trouble{}, nineMinutes},
		"a job that never had one": {noScheduler, "", trouble{}, "No fault found"},
		"one node's GPUs":          {gpus, event.StateRunning, trouble{}, nineMinutes},
		"an incident of silence":   {gpus, event.StateRunning, trouble{Severity: event.Warning}, nineMinutes},
		"a fault as well":          {gpus, event.StateRunning, trouble{event.Critical, true}, "Critical"},
		"a node never sampled":     {ofRun(engine.Lapse{Witness: engine.WitnessGPUs, Silent: 1, All: 2}), event.StateRunning, trouble{}, "Partly watched"},
		"an unmounted file system": {ofRun(engine.Lapse{Witness: engine.WitnessStorage, Heard: ago}), event.StateRunning, trouble{}, "No fault found"},
		"its only witness is done": {ofRun(engine.Lapse{Witness: engine.WitnessSDK, Heard: ago, Finished: true}), event.StateRunning, trouble{}, "Not watched"},
	} {
		var job engine.Job
		job.Key, job.State, job.Progress.SDK = "run", c.state, true
		v := &visit{heard: new(access.HearingOf(&c.overview))}
		if got := v.healthOf(&job, map[string]trouble{"run": c.faults}); !strings.HasPrefix(got.Text, c.want) {
			t.Errorf("%s: %v, want %s", name, got, c.want)
		}
		for _, w := range v.witnessesOf(&job, drawing{}) {
			if name == "the engine is behind" && w.State.Tone == good || name == "all is heard" && w.Name == "GPUs" && w.State.Tone != neutral {
				t.Errorf("%s: %v", name, w)
			}
		}
	}
}

func TestAWideOutageComesBeforeAnyNumberOfCriticalIncidents(t *testing.T) {
	silence := func(id string, nodes ...string) incident.Incident {
		i := incident.Incident{ID: id, Severity: event.Warning, Cause: incident.Cause{Node: nodes[0]}}
		for _, node := range nodes {
			i.Findings = append(i.Findings, event.Finding{Effect: event.Unwatched, Node: node})
		}
		return i
	}
	open := []incident.Incident{silence("nodes", "n1", "n2", "n3"), silence("scheduler", ""), silence("one node", "n4")}
	for n := range 2 * maxOpen {
		open = append(open, incident.Incident{ID: fmt.Sprint(n), Severity: event.Critical, Cause: incident.Cause{Job: "1"}, Findings: []event.Finding{{Job: "1"}}})
	}
	byUrgency(open)
	if got := fmt.Sprint([]string{open[0].ID, open[1].ID, open[2].ID, open[len(open)-1].ID}); got != "[scheduler nodes 39 one node]" {
		t.Errorf("the first three and the last are %s", got)
	}
}
