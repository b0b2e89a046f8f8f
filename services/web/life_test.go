package web

import (
	"fmt"
	"html"
	"math"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func stamp(fromNow time.Duration) string { return time.Now().Add(fromNow).UTC().Format(time.RFC3339) }

// says is the scheduler's word on an attempt of job 7.
func says(at time.Duration, attempt int, state, user, more string) string {
	account := map[string]string{"ann": "vision", "bob": "speech"}[user]
	return apitest.Line("job", at, `"job":"7","attempt":%d,"state":%q,"user":%q,"account":%q%s`, attempt, state, user, account, more)
}

func on(node string) string { return fmt.Sprintf(`,"nodes":{%q:["0"]}`, node) }

// trains makes a step of two ranks of job 7 every 10 s, with a sample of its GPU.
func trains(from time.Duration, attempt int, node string, first, last int) (lines []string) {
	for step := first; step <= last; step++ {
		at := from + time.Duration(step-first)*10*time.Second
		for rank := range 2 {
			lines = append(lines, apitest.Line("step", at,
				`"job":"7","attempt":%d,"source":"sdk","rank":%d,"node":%q,"step":%d,"planned_steps":1000,"stage":{"number":1,"work":"train"},`+
					`"values":{"loss":%f,"grad_norm":%f,"compute_seconds":8}`, attempt, rank, node, step, 2+6/(1+float64(step)/40), 1+math.Sin(float64(step))/9))
		}
		lines = append(lines, apitest.Line("device", at, `"node":%q,"device":"0","values":{"gpu_utilization_ratio":0.9%d}`, node, step%7))
	}
	return lines
}

func crashes(at time.Duration, attempt int) string {
	return apitest.Line("error", at, `"job":"7","attempt":%d,"source":"sdk","class":"cuda_oom","text":"torch.OutOfMemoryError: CUDA out of memory"`, attempt)
}

// part is one section of a page, or empty.
func part(page, id string) string {
	_, rest, _ := strings.Cut(page, `id="`+id+`"`)
	section, _, _ := strings.Cut(rest, "</section>")
	return section
}

func linkTo(t *testing.T, page, label string) string {
	t.Helper()
	found := regexp.MustCompile(`href="\.\.(/[^"]+)">` + label + `</a>`).FindStringSubmatch(page)
	if found == nil {
		t.Fatalf("no link %q in\n%s", label, page)
	}
	return html.UnescapeString(found[1])
}

func TestARequeuedJobsPageTellsAllItsAttempts(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	ann := bearer(r.ann)
	const options = `,"name":"llama","comment":"jobwatch:finished,nonsense=1"`
	r.Send(t, says(-3*time.Hour, 0, "running", "ann", on("n01")+options))
	for step := range 30 {
		r.Send(t, apitest.Line("step", -3*time.Hour+time.Duration(step)*20*time.Second, `"job":"7","source":"log","step":%d,"planned_steps":29,"stage":{"work":"prepare"}`, step))
	}
	r.Send(t, trains(-170*time.Minute, 0, "n01", 1, 400)...)
	r.Send(t, crashes(-103*time.Minute, 0), says(-102*time.Minute, 0, "requeued", "ann", ""), says(-102*time.Minute, 1, "pending", "ann", `,"reason":"BeginTime"`))
	waiting := r.await(t, "/jobs/7", ann, "Its earliest start has not come yet")
	mt.Contains(t, waiting, "attempt 2 of 2", "<b>Loss</b>")
	mt.Lacks(t, waiting, "Ranks compared", "take-stacks", "Expected end")
	mt.Contains(t, r.expect(t, http.StatusConflict, "POST /jobs/7/stacks", "", ann), "waiting in the queue")

	r.Send(t, says(-time.Hour, 1, "running", "ann", on("n02")+options+`,"deadline":"`+stamp(30*time.Minute)+`"`))
	r.Send(t, trains(-time.Hour, 1, "n02", 300, 660)...)
	r.await(t, "/jobs/7", ann, "660 of 1000")
	page := r.await(t, "/jobs/7", ann, "Ranks compared")
	mt.Contains(t, part(page, "job"), "Expected end", "past the limit", "take-stacks")
	mt.Contains(t, part(page, "whole-run"), "Loss", "Steps done", "Step time", "Gradient norm", "GPU utilisation", `class="attempt stroke`, `class="stage stroke`, `class="onset stroke`)
	mt.Contains(t, part(page, "stages"), "Preparing data", "0–29 of 29", "1–400 of 1000", "300–660 of 1000")
	mt.Contains(t, part(page, "attempts"), `nodes/n01"`, `nodes/n02"`, "Requeued", "GPU memory", "Its last step was 400")
	mt.Contains(t, part(page, "incidents"), "GPU memory")
	mt.Contains(t, r.expect(t, http.StatusOK, "GET /incidents?job=7", "", ann), "GPU memory")
	mt.Contains(t, part(page, "decided"), "finished", "nonsense=1", "Refused")
	mt.Contains(t, r.expect(t, http.StatusOK, "POST /jobs/7/stacks", "", ann), "No answer from n02")

	earlier := r.expect(t, http.StatusOK, "GET "+linkTo(t, page, "Attempt 1"), "", ann)
	mt.Contains(t, part(earlier, "job"), "went on after this attempt", "400 of 1000", "CUDA out of memory", "The job's.", "What to do")
	mt.Lacks(t, earlier, "take-stacks", "Expected end", "Subscribe")
	r.expect(t, http.StatusNotFound, "GET "+linkTo(t, page, "Attempt 1"), "", bearer(r.bob))
	r.expect(t, http.StatusNotFound, "GET /jobs/7?run=8/0", "", ann)
	r.expect(t, http.StatusBadRequest, "GET /jobs/7?run=7/0&by=noon", "", ann)
	if active, err := r.service.Home.Active.Get(t.Context(), "7/1"); err != nil || active.Value.Curves != nil {
		t.Errorf("the bucket of active jobs has curves, or %v", err)
	}
}

func TestAReusedIDShowsNothingOfTheOtherJob(t *testing.T) {
	t.Parallel()
	for _, user := range []string{"bob", "ann"} {
		t.Run("by "+user, func(t *testing.T) {
			t.Parallel()
			r := start(t, "", Options{})
			viewers := []visitor{bearer(r.Admin), bearer(map[string]string{"ann": r.ann, "bob": r.bob}[user])}
			r.Send(t, says(-20*time.Minute, 0, "running", "ann", on("n01")))
			r.Send(t, trains(-20*time.Minute, 0, "n01", 1, 60)...)
			r.Send(t, crashes(-10*time.Minute, 0), says(-10*time.Minute, 0, "failed", "ann", ""))
			crash := r.told(t, "training_crashed", annMail)
			mt.Contains(t, r.await(t, "/jobs/7", bearer(r.Admin), "Ranks compared"), "n01", "GPU memory")
			other := []string{"n01", "GPU memory", "of 1000", "Ranks compared", "<b>Loss", "Attempt", "Training<"}

			// The first job's last lines may come when its id is already the second's.
			r.Send(t, says(-8*time.Minute, 0, "pending", user, `,"reason":"Priority","submitted":"`+stamp(-8*time.Minute)+`"`))
			r.Send(t, trains(-7*time.Minute, 0, "n01", 61, 61)...)
			for _, as := range viewers {
				page := r.await(t, "/jobs/7", as, "Jobs of a higher priority")
				mt.Lacks(t, page, append(other, "<figure>", `class="empty`)...)
			}
			r.Send(t, says(-time.Minute, 0, "running", user, on("n02")+`,"started":"`+stamp(-time.Minute)+`"`),
				apitest.Line("device", 0, `"node":"n02","device":"0","values":{"gpu_utilization_ratio":0.9}`))
			for _, as := range viewers {
				mt.Lacks(t, r.await(t, "/jobs/7", as, "GPU utilisation"), other...)
			}

			for _, as := range viewers {
				mt.Lacks(t, r.expect(t, http.StatusOK, "GET /incidents?job=7", "", as), crash.ID)
			}
			mt.Contains(t, r.expect(t, http.StatusOK, "GET /incidents?q=7", "", bearer(r.ann)), crash.ID)

			link := linkTo(t, r.expect(t, http.StatusOK, "GET /incidents/"+crash.ID, "", bearer(r.ann)), "7")
			hurt := r.expect(t, http.StatusOK, "GET "+link, "", bearer(r.ann))
			mt.Contains(t, hurt, "now leads to another job", "60 of 1000", "GPU memory", "<b>Loss")
			mt.Lacks(t, hurt, "n02", "bob", "speech")
		})
	}
}

// After half a day the engine has forgotten a run, and gives its key to the next job with its id.
func TestAKeyThatIsUsedAgainKeepsBothJobsApart(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	ann, ended := bearer(r.ann), time.Now().Add(-72*time.Hour)
	old := engine.Job{Run: jobs.Run{Key: "7/0", Job: "7", Updated: ended, JobSpec: event.JobSpec{
		State: event.StateFailed, User: "ann", Account: "vision", Nodes: map[string][]string{"n01": {"0"}}, Started: ended.Add(-time.Hour), Ended: ended,
	}}, Progress: engine.Progress{LastStep: new(int64(77))}}
	crash := incident.Incident{
		ID: "0123456789", State: incident.StateResolved, Opened: ended, Resolved: ended, Severity: event.Critical,
		Jobs: []incident.Job{{Job: "7", Run: "7/0", User: "ann", Account: "vision", Ended: ended, Findings: []int{0}}},
		Findings: []event.Finding{{
			Kind: "training_diverged", Severity: event.Critical, Job: "7", Headline: "had a bad loss", Summary: "Its loss was bad.",
			Onset: ended, Detected: ended, Ended: ended, Closed: true,
		}},
	}
	apitest.Must(t, r.service.Home.PutJobs(t.Context(), old))
	apitest.Must(t, r.service.Home.Incidents.Put(t.Context(), crash.ID, crash))
	page := r.await(t, "/jobs/7", ann, "Its loss was bad")
	mt.Contains(t, page, "No curves were kept", "earlier release", "<b>77</b>")

	r.Send(t, says(0, 0, "running", "ann", on("n01")+`,"name":"second"`))
	mt.Lacks(t, r.await(t, "/jobs/7", ann, "second"), "bad loss", "was bad", "<b>77", "Attempt")
	client := r.Client(t, r.Admin)
	told, err := client.Explain(t.Context(), connect.NewRequest(&v1.ExplainRequest{Job: "7"}))
	apitest.Must(t, err)
	mt.Lacks(t, told.Msg.Line, "bad")
	onNode, err := r.service.Home.Runs(t.Context(), jobs.EndedOn("n01"))
	if err != nil || len(onNode) > 0 && !onNode[0].Over() {
		t.Errorf("among the runs that ended on n01 are %+v, %v", onNode, err)
	}

	hurt := r.expect(t, http.StatusOK, "GET "+linkTo(t, r.expect(t, http.StatusOK, "GET /incidents/"+crash.ID, "", ann), "7"), "", ann)
	mt.Contains(t, hurt, "now leads to another job", "Its loss was bad", "<b>77</b>")
	mt.Lacks(t, hurt, "second")
}

func TestStoredCurvesOutlastALateEvent(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	r.Send(t, says(-20*time.Minute, 0, "running", "ann", on("n01")))
	r.Send(t, append(trains(-20*time.Minute, 0, "n01", 1, 60), says(-10*time.Minute, 0, "completed", "ann", ""))...)
	r.await(t, "/jobs/7", bearer(r.ann), "Job 7 completed")
	stored, err := r.service.Home.Jobs.Get(t.Context(), "7/0")
	apitest.Must(t, err)
	stored.Value.Curves, stored.Value.Name = nil, "published again"
	apitest.Must(t, r.service.Home.PutJobs(t.Context(), stored.Value))
	mt.Contains(t, part(r.await(t, "/jobs/7", bearer(r.ann), "published again"), "whole-run"), "<b>Loss")
}
