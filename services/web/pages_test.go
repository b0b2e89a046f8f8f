package web

import (
	"bytes"
	"fmt"
	"image/png"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/detectors"

	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestChartsShowOnlyTheViewersGPUs(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	incident := r.shareNode(t)
	path := "/incidents/" + incident.ID
	r.await(t, path, bearer(r.Admin), "grey: GPU 1 on n01")
	for _, as := range []visitor{bearer(r.ann), signed(r.signature(t, incident.ID, annMail, time.Hour))} {
		mt.Lacks(t, r.await(t, path, as, "GPU power"), "GPU 1", "grey:")
	}
	mt.Lacks(t, r.await(t, "/jobs/101", bearer(r.ann), "GPU power"), "GPU 1", "2 GPUs")
	mt.Lacks(t, r.await(t, "/jobs/202", bearer(r.bob), "GPU power"), "GPU 0", "2 GPUs")

	var images [][]byte
	for _, told := range incident.Recipients {
		view, _ := incident.For(told.Viewer)
		image, err := r.service.Chart(t.Context(), notify.Delivery{Incident: &view, Viewer: told.Viewer})
		apitest.Must(t, err)
		_, err = png.Decode(bytes.NewReader(image))
		apitest.Must(t, err)
		images = append(images, image)
	}
	if bytes.Equal(images[0], images[1]) {
		t.Error("the owner's message has the operators' chart")
	}
}

func TestLinkActsForItsRecipientAlone(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	r.StartJob(t, "101", "ann", "vision", "n01")
	r.StartJob(t, "202", "bob", "speech", "n02")
	for i := range 5 {
		for _, node := range []string{"n01", "n02"} {
			r.Send(t, apitest.Line("device", time.Duration(i-4)*10*time.Second, `"node":%q,"device":"/scratch","values":{"fs_probe_seconds":%d}`, node, 60+10*i))
		}
	}
	inc := r.told(t, "metadata_stall", annMail, bobMail, onCall)
	path := "/incidents/" + inc.ID
	as := func(to recipient.Recipient) visitor { return signed(r.signature(t, inc.ID, to, time.Hour)) }

	links := r.service.Links(notify.Delivery{Recipient: annMail, Viewer: incident.Viewer{Runs: make([]string, 500)}}, &inc)
	if len(links.Incident) > len(r.URL)+80 {
		t.Errorf("the link is long: %s", links.Incident)
	}
	for _, link := range []string{links.Acknowledge, links.Mute, links.Incident} {
		mt.Lacks(t, r.expect(t, http.StatusOK, "GET "+strings.TrimPrefix(link, r.URL), ""), "Acknowledged", "Muted", "bob", "n02")
	}
	r.expect(t, http.StatusSeeOther, "POST "+path+"/acknowledge", "", as(annMail))
	r.expect(t, http.StatusSeeOther, "POST "+path+"/mute", "for=1h", as(annMail))
	r.await(t, path, as(annMail), "Muted")
	mt.Contains(t, r.await(t, path, bearer(r.ann), "Acknowledged"), "ann@example.org (email)", "probably not your code")
	for _, other := range []recipient.Recipient{bobMail, onCall} {
		r.expect(t, http.StatusSeeOther, "POST "+path+"/unmute", "", as(other))
	}
	mt.Lacks(t, r.expect(t, http.StatusOK, "GET "+path, "", as(bobMail)), "Acknowledged", "Muted")
	mt.Contains(t, r.expect(t, http.StatusOK, "GET "+path, "", as(annMail)), "Muted")
	r.expect(t, http.StatusSeeOther, "POST "+path+"/unmute", "", as(annMail))
	r.awaitGone(t, path, as(annMail), "Muted")

	apitest.Must(t, r.service.Home.Incidents.Put(t.Context(), "old", incident.Incident{ID: "old", MergedInto: inc.ID}))
	r.await(t, "/incidents/old", signed(r.signature(t, "old", annMail, time.Hour)), "Incident old became part of it")
	if response, _ := r.ask(t, "GET /incidents/old", "", bearer(r.ann)); response.Header.Get("Location") != ".."+path {
		t.Errorf("a merged incident leads to %q", response.Header.Get("Location"))
	}
}

// ongoing is a past incident that has not ended.
func ongoing(n int, now time.Time) incident.Incident {
	inc := past(n, now)
	inc.State, inc.Outcome, inc.Resolved = incident.StateOpen, "", time.Time{}
	inc.Findings[0].Closed, inc.Findings[0].Ended = false, time.Time{}
	return inc
}

// past is the nth of many stored incidents, each ten minutes older than the last.
func past(n int, now time.Time) incident.Incident {
	node, job, opened := fmt.Sprintf("n%02d", n%1024+1), fmt.Sprint(100000+n), now.Add(-time.Duration(n+1)*10*time.Minute)
	inc := incident.Incident{
		ID: fmt.Sprintf("past%d", n), State: incident.StateResolved, Outcome: incident.OutcomeRecovered, Severity: event.Warning,
		Opened: opened, Resolved: opened.Add(time.Minute), Title: "Job " + job + " is 38% slower: GPU 1 on " + node + " is thermally throttled",
		Infrastructure: true, GPUHoursLost: 1, Cause: incident.Cause{Kind: "gpu_throttling", Node: node, Device: "1"},
		Jobs: []incident.Job{{Job: job, Run: job, User: "u", Account: []string{"vision", "speech"}[n%2], Findings: []int{0, 1}, GPUHoursLost: 1}},
		Findings: []event.Finding{
			{Kind: "gpu_throttling", Severity: event.Warning, Family: event.FamilyGPU, Node: node, Device: "1", Headline: "GPU 1 on " + node + " is thermally throttled"},
			{Kind: "step_slowdown", Severity: event.Warning, Job: job, Headline: "is 38% slower"},
		},
		Recipients: []incident.Told{{Recipient: annMail, Viewer: incident.Viewer{Runs: []string{job}}}},
	}
	for i := range inc.Findings {
		f := &inc.Findings[i]
		f.Onset, f.Detected, f.Ended, f.Closed = opened, opened, inc.Resolved, true
	}
	return inc
}

func TestHistoryKeepsItsFiltersInTheAddress(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	for n := range 102 {
		incident := past(n, time.Date(2026, 3, 2, 1, 0, 0, 0, time.Local))
		apitest.Must(t, r.service.Home.Incidents.Put(t.Context(), incident.ID, incident))
	}
	r.await(t, "/incidents", bearer(r.Admin), "102 incidents")
	for query, want := range map[string]string{
		"": "51 incidents", "account=speech": "0 incidents", "account=Vision": "51 incidents", "node=n03": "1 incident,", "node=n02": "0 incidents", "job=100004": "1 incident,",
		"q=N05+IS": "1 incident,", "state=open": "Nothing matches", "severity=critical": "0 incidents", "kind=straggler": "0 incidents",
		"from=2026-03-02": "3 incidents", "to=2026-03-02": "48 incidents",
		"kind=step_slowdown": `href="./incidents?kind=step_slowdown&amp;page=2"`, "kind=step_slowdown&page=2": "past100",
		"kind=step_slowdown&page=1": "51 whose cause is of another kind", "kind=gpu_throttling&page=": "51 incidents, about 51.00",
	} {
		if page := r.expect(t, http.StatusOK, "GET /incidents?"+query, "", bearer(r.ann)); !strings.Contains(page, want) {
			t.Errorf("?%s does not say %q", query, want)
		}
	}
	r.expect(t, http.StatusBadRequest, "GET /incidents?q=%zz", "", bearer(r.ann))
	for query, want := range map[string]string{
		"page=3": "the list ends on page 2", "page=99999999999999999999": "the list ends on page 2", "state=open&page=2": "the list ends on page 1",
		"page=two": "must be a number", "page=0": "must be a number", "page=-99999999999999999999": "must be a number",
		"from=2026-03-02&to=2026-03-01": "dates are reversed", "from=2199-01-01": "in the future",
		"from=yesterday": `type="text" name="from" value="yesterday"`, "kind=hot": "no kind", "state=shut": "no state",
		"acount=speech": "no filter &#34;acount&#34;", "job=1&job=2": "more than once",
	} {
		status := http.StatusBadRequest
		if strings.Contains(want, "list ends") {
			status = http.StatusNotFound
		}
		page := r.expect(t, status, "GET /incidents?account=vision&"+query, "", bearer(r.ann))
		if !strings.Contains(page, want) || !strings.Contains(page, `name="account" value="vision"`) || strings.Contains(page, `id="found"`) {
			t.Errorf("?%s must say %q, keep its form and list nothing:\n%s", query, want, page)
		}
	}
}

func TestUnknownNeverLooksHealthy(t *testing.T) {
	now := time.Now()
	var job engine.Job
	job.State = event.StateRunning
	if health := (&visit{heard: new(access.HearingOf(&engine.Overview{Now: now}))}).healthOf(&job, nil); health.Tone != unknown {
		t.Errorf("a job that nothing watches is %v", health)
	}
	stale := engine.Overview{Sources: []engine.Source{{Name: "scheduler", Status: event.StatusOK, At: now.Add(-time.Hour)}}}
	if rows := sourceRows(&stale, now); rows[0].State.Tone != unknown {
		t.Errorf("a silent source is %v", rows[0].State)
	}
}

func TestReportNeedsNothingElse(t *testing.T) {
	library, err := runbooks.Load(runbooks.Settings{})
	apitest.Must(t, err)
	step := int64(30)
	inc := incident.Incident{ID: "a", State: incident.StateOpen, Title: "<script>x</script>", Findings: []event.Finding{
		{Kind: "loss_spike", Job: "1", Signal: event.Loss, OnsetStep: &step, DetectedStep: &step},
		{Kind: "training_stalled", Job: "1", Stacks: []event.RankGroup{{Ranks: []int{2}, Frames: append(make([]string, 20), "<script> (a.py:9)")}}},
	}}
	var steps []event.Event
	for n := range int64(40) {
		steps = append(steps, event.Event{Type: event.TypeStep, Job: "1", Step: n, Values: event.Values{{Signal: event.Loss, Number: float64(2 + n/30*7)}}})
	}
	var file strings.Builder
	report := Report{Incidents: []incident.Incident{inc}, Runbooks: library, Kinds: detectors.DefaultSettings().Catalog()}
	report.Events = func(each func([]event.Event) error) error { return each(steps) }
	apitest.Must(t, report.Write(&file))
	mt.Contains(t, file.String(), "onset step 30", "up to 9 · usually 2", "If it is your job", "Content-Security-Policy", "Rank 2", "&lt;script&gt; (a.py:9)")
	mt.Lacks(t, file.String(), "<script", "<form", " src=", `href="/`, `href="./`, "http://")
}

func TestASourceThatSaidOnceThatItWorksIsWorkingWhileItsNodeReports(t *testing.T) {
	e, began := engine.New(engine.DefaultSettings()), time.Now()
	stateAfter := func(minutes int, nodes ...string) string {
		now := began.Add(time.Duration(minutes) * time.Minute)
		for _, node := range nodes {
			report := event.Event{Type: event.TypeDevice, Device: "0", Values: event.Values{{Signal: event.GPUPower, Number: 300}}}
			if minutes == 0 {
				report = event.Event{Type: event.TypeHealth, Status: event.StatusOK}
			}
			report.Source, report.Node, report.Time, report.Arrived = "gpu", node, now, now
			e.Apply([]event.Event{report})
		}
		return sourceRows(new(e.Overview()), now)[0].State.Text
	}
	got := []string{stateAfter(0, "n01", "n02"), stateAfter(15, "n01", "n02"), stateAfter(30, "n01")}
	if want := "Working on 2 of 2, Working on 2 of 2, Silent on 1 of 2"; strings.Join(got, ", ") != want {
		t.Errorf("the source was %q, want %s", got, want)
	}
}
