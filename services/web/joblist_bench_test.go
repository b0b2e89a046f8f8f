package web

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

// BenchmarkJobList fetches lists from a real server with many ended jobs, and half as many that wait. Bob has the ten oldest,
// and the newest half are one array. "index" is what a server does in the background after it has started.
func BenchmarkJobList(b *testing.B) {
	for _, ended := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(ended), func(b *testing.B) {
			r := start(b, "", Options{})
			home := r.service.Home
			numbers := make([]int, ended+ended/2)
			for n := range numbers {
				numbers[n] = n
			}
			apitest.Must(b, bus.Each(numbers, func(n int) error {
				job := endedJob(n, fmt.Sprint("user", n%500), "vision")
				switch {
				case n < 10:
					job.User, job.Account = "bob", "speech"
				case n >= ended:
					job.State, job.Started, job.Ended, job.Nodes = event.StatePending, time.Time{}, time.Time{}, nil
					return home.Active.Put(b.Context(), job.Key, job)
				case n >= ended/2:
					job.Array, job.Aliases = "25", []string{fmt.Sprint("25_", n)}
				}
				return home.Jobs.Put(b.Context(), job.Key, job)
			}))
			r.await(b, "/jobs", bearer(r.Admin), fmt.Sprintf("<h2>%d jobs<", len(numbers)))

			for _, c := range []struct{ name, path, token, want string }{
				{"first page", "/jobs", r.Admin, "Next"}, {"last page", fmt.Sprint("/jobs?page=", len(numbers)/pageLength), r.Admin, "sweep-0\n"},
				{"search", "/jobs?q=hpc-gpu-0007", r.Admin, "sweep-"}, {"a user with few", "/jobs", r.bob, "<h2>10 jobs"},
				{"array", "/jobs/25", r.ann, "Array 25"}, {"overview", "/", r.Admin, "current jobs"},
			} {
				b.Run(c.name, func(b *testing.B) {
					b.ReportAllocs()
					for b.Loop() {
						// On a busy cluster some job has changed since the last view.
						changed := endedJob(ended, "user0", "vision")
						changed.State = event.StatePending
						apitest.Must(b, home.Active.Put(b.Context(), changed.Key, changed))
						if !strings.Contains(r.expect(b, http.StatusOK, "GET "+c.path, "", bearer(c.token)), c.want) {
							b.Fatalf("%s lacks %q", c.path, c.want)
						}
					}
				})
			}
			b.Run("index", func(b *testing.B) { benchmarkIndex(b, home.Jobs) })
		})
	}
}

func benchmarkIndex(b *testing.B, bucket *bus.KV[engine.Job]) {
	for b.Loop() {
		index := store.NewJobIndex(bucket, func() []*engine.Job { return nil })
		ctx, stop := context.WithCancel(b.Context())
		var following sync.WaitGroup
		following.Go(func() { _ = index.Follow(ctx) }) // It ends with ctx.
		for list := (store.JobList{Loading: true}); list.Loading; {
			list, _ = index.List(ctx, incident.Viewer{}, store.JobQuery{}, func() []engine.Job { return nil }) // It reads no run.
		}
		stop()
		following.Wait()
	}
}
