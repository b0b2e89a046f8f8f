package web

import (
	"fmt"
	"html"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

var rowLink, runsTime = regexp.MustCompile(`<td><a href="[./]*jobs/([^"]*)"`), regexp.MustCompile(`by=\d+&`)

// rowsOf lists where a page's rows of jobs lead, under /jobs/.
func rowsOf(page string) (links []string) {
	for _, found := range rowLink.FindAllStringSubmatch(page, -1) {
		links = append(links, runsTime.ReplaceAllString(html.UnescapeString(found[1]), ""))
	}
	return links
}

func (r *rig) expectRows(t *testing.T, path, token string, want ...string) string {
	t.Helper()
	page := r.expect(t, http.StatusOK, "GET "+path, "", bearer(token))
	if got := rowsOf(page); !slices.Equal(got, want) {
		t.Errorf("%s lists %v, want %v", path, got, want)
	}
	return page
}

// endedJob is the nth of many that have completed, each a second after the last.
func endedJob(n int, user, account string) engine.Job {
	id, ended := fmt.Sprint(5_000_000+n), time.Now().Add(-30*24*time.Hour+time.Duration(n)*time.Second)
	return engine.Job{Run: jobs.Run{Key: id + "/0", Job: id, Updated: ended, JobSpec: event.JobSpec{
		State: event.StateCompleted, Name: fmt.Sprint("sweep-", n), User: user, Account: account, Partition: "gpu", Stdout: "/home/" + user + "/slurm-" + id + ".out",
		Nodes: map[string][]string{fmt.Sprintf("hpc-gpu-%04d", n%1024): {"0", "1", "2", "3"}}, Submitted: ended.Add(-2 * time.Hour), Started: ended.Add(-time.Hour), Ended: ended,
	}}}
}

func TestJobsAreListedOwnFirstAndSearched(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	const job = `"job":%q,"attempt":%d,"state":%q,"name":%q,"user":%q,"account":%q,"nodes":{%q:["0"]}`
	r.Send(t,
		apitest.Line("job", -50*time.Minute, job, "7", 0, "running", "Pretrain", "ann", "vision", "n07"),
		apitest.Line("job", -49*time.Minute, job, "9", 0, "running", "first", "ann", "vision", "n09"),
		apitest.Line("job", -45*time.Minute, `"job":"9","state":"completed"`),
		apitest.Line("job", -40*time.Minute, `"job":"7","state":"requeued"`),
		apitest.Line("job", -30*time.Minute, job, "7", 1, "running", "Pretrain", "ann", "vision", "n08"),
		apitest.Line("step", -21*time.Minute, `"job":"7","attempt":1,"step":40,"planned_steps":900`),
		apitest.Line("job", -20*time.Minute, `"job":"7","attempt":1,"state":"timeout"`),
		apitest.Line("job", -time.Minute, job, "70", 0, "running", "eval", "cy", "vision", "n02"),
		apitest.Line("job", 0, `"job":"71","state":"pending","reason":"Priority","user":"ann","account":"vision"`),
		apitest.Line("job", 0, job, "9", 0, "running", "secret-model", "bob", "speech", "n03"),
	)
	r.await(t, "/jobs", bearer(r.Admin), "<h2>5 jobs")
	r.await(t, "/jobs", bearer(r.Admin), "2 running")
	const seven, nine = "7?run=7%2F1", "9?run=9%2F0"
	page := r.expectRows(t, "/jobs", r.ann, "71", seven, nine, "70")
	mt.Contains(t, page, "<h2>4 jobs", "1 running", "2 ended", "40 of 900", "Timeout", "1 restart", "Priority", "after 10 min")
	mt.Lacks(t, page, "secret-model", "bob", "1 requeued")
	reused := html.UnescapeString(rowLink.FindAllStringSubmatch(page, -1)[2][1])
	mt.Contains(t, r.expect(t, http.StatusOK, "GET /jobs/"+reused, "", bearer(r.ann)), "Job 9 · first")
	r.expectRows(t, "/", r.ann, "71", "70")
	r.expectRows(t, "/jobs", r.bob, "9")
	for query, want := range map[string][]string{
		"q=7": {seven, "71", "70"}, "q=PRETRAIN": {seven}, "q=cy": {"70"}, "q=n08": {seven}, "q=vision+n02": {"70"},
		"state=ended": {seven, nine}, "state=pending": {"71"}, "state=completed&q=ann": {nine}, "q=secret": nil, "q=n03": nil,
	} {
		page := r.expectRows(t, "/jobs?"+query, r.ann, want...)
		if strings.Contains(page, "No job that you may see matches") != (want == nil) {
			t.Errorf("%s: %s", query, page)
		}
	}
	for query, want := range map[string]string{"state=done": "must be one of", "page=0": "must be a number", "page=x": "must be a number",
		"page=99999999999": "must be a number", "q=" + strings.Repeat("x", 2000): "at most"} {
		mt.Contains(t, r.expect(t, http.StatusBadRequest, "GET /jobs?"+query, "", bearer(r.ann)), want)
	}
	if response, _ := r.ask(t, "GET /?job=eval", "", bearer(r.ann)); response.Header.Get("Location") != "./jobs?q=eval" {
		t.Errorf("the overview's search leads to %q", response.Header.Get("Location"))
	}
}

func TestStoredJobsArePagedAfterARestart(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	for n := range 2*pageLength + 3 {
		job := endedJob(n, "ann", "vision")
		apitest.Must(t, r.service.Home.Jobs.Put(t.Context(), job.Key, job))
	}
	r.Stop()
	r.Restart(t)
	mt.Contains(t, r.await(t, "/jobs?q=sweep", bearer(r.ann), "<h2>103 jobs<"), `href="./jobs?page=2&amp;q=sweep" rel="next"`)
	page := r.expect(t, http.StatusOK, "GET /jobs?page=3", "", bearer(r.ann))
	mt.Contains(t, page, "sweep-2\n", "sweep-0\n", "101 to 103 of 103", `href="./jobs?page=2" rel="prev"`)
	mt.Lacks(t, page, "sweep-3\n", `rel="next"`)
	mt.Contains(t, r.expect(t, http.StatusNotFound, "GET /jobs?page=4", "", bearer(r.ann)), "past the end", "103 jobs", "page 3")
	mt.Contains(t, r.expect(t, http.StatusNotFound, "GET /jobs?page=2", "", bearer(r.bob)), "has 0 jobs")
	mt.Contains(t, r.expectRows(t, "/jobs", r.bob), "There is no job for you to see")
}

func TestArrayTasksGoByTheIDThatTheirOwnerKnows(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	const task = `"job":%q,"array":%q,"aliases":[%q],"state":"running","user":"ann","account":"vision","nodes":{%q:["0"]}`
	r.Send(t,
		apitest.Line("job", -time.Minute, task, "26", "25", "25_1", "n01"),
		apitest.Line("job", -time.Minute, task, "27", "25", "25_2", "n02"),
		apitest.Line("job", -time.Minute, task, "25", "25", "25_10", "n03"),
		apitest.Line("job", -time.Minute, task, "88[3].pbs", "88[].pbs", "88[3]", "n04"),
		apitest.Line("job", -time.Minute, task, "31", "30", "30_0", "n05"),
		apitest.Line("job", -time.Minute, `"job":"30","array":"30","state":"pending","user":"ann","account":"vision"`),
		apitest.Line("job", 0, `"job":"27","state":"completed"`),
		apitest.Line("device", 0, `"node":"n01","device":"0","values":{"gpu_xid":79}`),
	)
	id := r.told(t, "gpu_fault", annMail).ID
	r.await(t, "/jobs/25", bearer(r.ann), "1 completed")
	mt.Contains(t, r.expectRows(t, "/jobs/25", r.ann, "25_1", "25_2", "25_10"), "Array 25", "3 tasks", "Critical", "Completed")
	r.expectRows(t, "/jobs/25?state=ended", r.ann, "25_2")
	r.expectRows(t, "/jobs?q=25_1", r.ann, "25_1", "25_10")
	for _, array := range []string{"88", "88[]", "88[].pbs"} {
		r.expectRows(t, "/jobs/"+array, r.ann, "88%5B3%5D")
	}
	r.expectRows(t, "/jobs/30_[1-9]", r.ann, "30?run=30%2F0", "30_0")
	for address, title := range map[string]string{"26": "25_1", "25_1": "25_1", "25_10": "25_10", "88[3]": "88[3]", "30?run=30/0": "30"} {
		mt.Contains(t, r.expect(t, http.StatusOK, "GET /jobs/"+address, "", bearer(r.ann)), "<title>Job "+title+" ", "<h1>Job "+title)
	}
	r.expect(t, http.StatusSeeOther, "POST /jobs/25/subscribe", "to=all@example.org", bearer(r.ann))
	for _, task := range []string{"25_1", "25_10"} {
		mt.Contains(t, r.await(t, "/jobs/"+task, bearer(r.ann), "all@example.org"), "subscribed to array 25", `name="array" value="25"`)
	}
	r.expect(t, http.StatusSeeOther, "POST /jobs/25_1/unsubscribe", "channel=email&to=all@example.org&array=25", bearer(r.ann))
	apitest.Await(t, "the subscriber to go", func() bool {
		return !strings.Contains(r.expect(t, http.StatusOK, "GET /jobs/25_1", "", bearer(r.ann)), "all@example.org")
	})
	for _, address := range []string{"25", "25_1", "88[]"} {
		mt.Lacks(t, r.expect(t, http.StatusNotFound, "GET /jobs/"+address, "", bearer(r.bob)), "task", "vision")
	}
	for query, want := range map[string]string{"job=25_1": "1 incident", "job=26": "1 incident", "job=25": "1 incident", "q=25_1": "1 incident",
		"job=25_10": "0 incidents", "job=30": "0 incidents"} {
		mt.Contains(t, r.expect(t, http.StatusOK, "GET /incidents?"+query, "", bearer(r.ann)), "<h2>"+want)
	}
	page := r.expect(t, http.StatusOK, "GET /incidents/"+id, "", bearer(r.ann))
	mt.Contains(t, page, "jobs/25_1", "owner of job 25_1")
	mt.Lacks(t, page, "jobs/26", "ob 26")
}
