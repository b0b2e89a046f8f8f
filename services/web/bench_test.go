package web

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

// BenchmarkPages fetches each page from a real server with 1,024 simulated nodes and 10,000 stored incidents.
// The first fetch, which reads the evidence for the charts, is reported apart.
func BenchmarkPages(b *testing.B) {
	r := start(b, "", Options{})
	home := r.service.Home
	var writers errgroup.Group
	writers.SetLimit(64)
	for n := range 10_000 {
		incident := past(n, time.Now())
		if n%3 == 1 {
			other := incident.Jobs[0]
			other.Job, other.Run, other.User, other.Account = "9"+other.Job, "9"+other.Run, "w", "bio"
			other.Findings, incident.GPUHoursLost = []int{0}, 2
			incident.Jobs = append(incident.Jobs, other)
		}
		if n%250 == 0 {
			incident = ongoing(n, time.Now())
		}
		writers.Go(func() error { return home.Incidents.Put(b.Context(), incident.ID, incident) })
	}
	apitest.Must(b, writers.Wait())

	const past = 2 * time.Minute
	cluster := sim.New(sim.Load(1024, 64, time.Now().Add(-past)))
	var job string
	for range past / sim.Interval {
		for node, batch := range sim.ByNode(cluster.Advance(sim.Interval)) {
			publisher := home.Local(node)
			if node == "" {
				publisher = home.Relay()
			}
			if i := slices.IndexFunc(batch, func(e event.Event) bool { return e.Type == event.TypeStep }); i >= 0 {
				job = batch[i].Job
			}
			apitest.Must(b, publisher.Publish(b.Context(), batch))
		}
	}
	r.await(b, "/", bearer(r.Admin), "1024 nodes")
	r.Send(b, apitest.Line("device", 0, `"node":"n01","device":"0","values":{"gpu_xid":79}`))
	incident := r.Incident(b, job).Id

	for _, c := range []struct{ name, path, token, want string }{
		{"overview", "/", r.Admin, "1024 nodes"}, {"overview of a user", "/", r.ann, "Open incidents"},
		{"history", "/incidents", r.Admin, "Older"}, {"history of a user", "/incidents?q=throttled&page=20", r.ann, "Older"},
		{"history of an account", "/incidents?account=bio&q=throttled", r.Admin, "Older"},
		{"incident", "/incidents/" + incident, r.Admin, "<figure>"}, {"job", "/jobs/" + job, r.Admin, `id="devices"`},
		{"jobs", "/jobs", r.Admin, "Step"},
		{"mute", "/incidents/" + incident + "/mute", r.Admin, "For how long"},
		{"node", "/nodes/n01", r.Admin, "<figure>"}, {"nodes", "/nodes", r.Admin, "to look at"},
		{"runbook", "/runbooks/gpu_fault", "", "If it is your job"},
	} {
		b.Run(c.name, func(b *testing.B) {
			began := time.Now()
			r.await(b, c.path, bearer(c.token), c.want)
			first := time.Since(began)
			for b.Loop() {
				if !strings.Contains(r.expect(b, http.StatusOK, "GET "+c.path, "", bearer(c.token)), c.want) {
					b.Fatalf("%s lacks %q", c.path, c.want)
				}
			}
			b.ReportMetric(float64(first.Milliseconds()), "ms/first")
		})
	}
}

// BenchmarkPagesWithEveryNodeDown fetches the pages that list nodes while all 1,024 have a fault.
func BenchmarkPagesWithEveryNodeDown(b *testing.B) {
	r := start(b, "", Options{})
	var lines []string
	for n := range 1024 {
		for gpu := range 8 {
			lines = append(lines, apitest.Line("device", 0, `"node":"hpc-gpu-%04d","device":"%d","values":{"gpu_power_watts":300}`, n, gpu))
		}
		lines = append(lines, apitest.Line("device", 0, `"node":"hpc-gpu-%04d","device":"0","values":{"gpu_xid":79}`, n))
	}
	r.Send(b, lines...)
	for _, c := range []struct{ name, path, want string }{
		{"overview", "/", "1024 critical"}, {"nodes", "/nodes", "1024 nodes to look at"}, {"node", "/nodes/hpc-gpu-0500", "<b>GPU 7"},
	} {
		r.await(b, c.path, bearer(r.Admin), c.want)
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				r.expect(b, http.StatusOK, "GET "+c.path, "", bearer(r.Admin))
			}
		})
	}
}
