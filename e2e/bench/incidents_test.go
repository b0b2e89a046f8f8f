//go:build bench && linux

package bench

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1/jobwatchv1connect"
)

// openIncidents hangs jobs that have nothing in common, and measures the server while it mails and records them.
func openIncidents(t *testing.T) {
	for _, jobs := range []int{200, 2000} {
		t.Run(strconv.Itoa(jobs), func(t *testing.T) {
			s := serve(t, fmt.Sprintf("email: {smtp: %q, domain: example.org}\n", lab.StartMailpit(t).SMTP))
			s.Run(t, "send", s.Save(t, "hung.jsonl", hangingJobs(jobs, 1, time.Now(), func(time.Time, bool) []event.Event { return nil })))
			first := measure(t, *steady/2, s.pid)[0]
			lab.Await(t, "every owner's mail", func() bool { return metric(t, s.URL, "jobwatch_deliveries_total") >= float64(jobs) })
			then := measure(t, *steady/2, s.pid)[0]
			if open := strings.Count(s.Run(t, "incidents", "--open", "--json"), "\n"); open < jobs {
				t.Errorf("%d of %d incidents are open", open, jobs)
			}
			say("%d open incidents: %.2f cores for the first %s, then %.2f, peak %.0f MiB", jobs, first.cores(), *steady/2, then.cores(), max(first.peakMiB, then.peakMiB))
		})
	}
}

// storedIncidents lists a long history in every way that there is.
func storedIncidents(t *testing.T) {
	for _, count := range []int{10_000, 100_000} {
		t.Run(strconv.Itoa(count), func(t *testing.T) {
			j := lab.Install(t, noSources)
			storeHistory(t, j.DataDir, count)
			s := server{j, j.Serve(t).Pid}
			lab.Await(t, "the server to have read them", func() bool { return measure(t, 2*time.Second, s.pid)[0].cores() < 0.02 })
			resident, _ := residentMiB(s.pid)
			say("%d stored incidents: %.0f MiB and %.1f CPU-s to start", count, resident, cpuOf(t, s.pid).Seconds())
			for _, c := range []struct {
				name   string
				list   func() string
				marker string
				least  int
			}{
				{"incidents --json", func() string { return s.Run(t, "incidents", "--json") }, "\n", count},
				{"a client with no pages", func() string { return s.ask(t, "POST", jobwatchv1connect.JobServiceListIncidentsProcedure) }, `"line"`, count},
				{"report --from 1d", func() string { return s.Run(t, "report", "--from", "1d") }, "gpu_throttling", 1},
				{"the history page", func() string { return s.ask(t, "GET", "/incidents?account=a7") }, "thermally", 50},
				{"the overview", func() string { return s.ask(t, "GET", "/") }, "/incidents", 1},
			} {
				cpu := -cpuOf(t, s.pid)
				if found := strings.Count(c.list(), c.marker); found < c.least {
					t.Errorf("%s listed %d, want %d", c.name, found, c.least)
				}
				_, peak := residentMiB(s.pid)
				say("  %-24s %6.2f CPU-s, peak so far %.0f MiB", c.name, (cpu + cpuOf(t, s.pid)).Seconds(), peak)
			}
		})
	}
}

// ask makes a request as the operator.
func (s server) ask(t *testing.T, method, path string) string {
	token, err := os.ReadFile(s.TokenFile)
	must(t, err)
	request, err := http.NewRequest(method, s.URL+path, strings.NewReader("{}"))
	must(t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + strings.TrimSpace(string(token))}, "Content-Type": {"application/json"}}
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return string(body)
}

// storeHistory fills a data directory with 90 days of resolved incidents, whose recordings count as saved.
func storeHistory(t *testing.T, dir string, count int) {
	const keep = 90 * 24 * time.Hour
	b, err := bus.Open(t.Context(), bus.Options{Dir: dir})
	must(t, err)
	defer b.Close()
	stored, err := store.Open(t.Context(), b, "", keep)
	must(t, err)
	saves, err := bus.OpenKV[map[string]any](t.Context(), b, bus.Bucket{Name: "recorded-", TTL: keep, Relaxed: true})
	must(t, err)
	var writers errgroup.Group
	writers.SetLimit(32)
	for n := range count {
		inc := pastIncident(n, time.Now().Add(-keep/time.Duration(count)*time.Duration(count-n)))
		writers.Go(func() error { return stored.Incidents.Put(t.Context(), inc.ID, inc) })
		writers.Go(func() error {
			return saves.Put(t.Context(), inc.ID, map[string]any{"at": inc.Resolved, "final": true, "resolved": inc.Resolved, "findings": len(inc.Findings), "jobs": len(inc.Jobs)})
		})
	}
	must(t, writers.Wait())
}

func pastIncident(n int, opened time.Time) incident.Incident {
	node, job, user := nodeName(n%usualNodes), strconv.Itoa(n), fmt.Sprint("u", n%499)
	found := event.Finding{Severity: event.Warning, Onset: opened, Detected: opened, Ended: opened.Add(time.Second), Closed: true}
	hot, slow := found, found
	hot.Kind, hot.Family, hot.Blame, hot.Node, hot.Device = "gpu_throttling", event.FamilyGPU, event.BlameCluster, node, "1"
	hot.Headline, hot.Summary = "GPU 1 on "+node+" is thermally throttled", "Its clock is 1,230 MHz at 91 °C, against the usual 1,980 MHz."
	slow.Effect, slow.Blame = event.SlowSteps, event.BlameUnknown
	slow.Kind, slow.Job, slow.Headline, slow.Summary = "step_slowdown", job, "is 38% slower", "Steps take 1.66 s, against the usual 1.20 s."
	whole := incident.Incident{
		ID: incident.Hash(n), Number: int64(n), State: incident.StateOpen, Findings: []event.Finding{hot, slow},
		Jobs: []incident.Job{{Job: job, Run: job + "/0", User: user, Account: fmt.Sprint("a", n%499/10), Name: "pretrain", Nodes: []string{node}, Findings: []int{0, 1}, GPUHoursLost: 1}},
		Recipients: []incident.Told{{
			Recipient: recipient.Recipient{Channel: recipient.ChannelEmail, To: user + "@example.org"}, Why: []string{"owner of job " + job},
			Status: incident.StatusDelivered, Viewer: incident.Viewer{User: user},
		}},
	}
	view, _ := whole.For(incident.Viewer{User: user}) // That sums it up.
	return view
}
