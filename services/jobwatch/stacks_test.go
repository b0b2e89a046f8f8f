package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
	"github.com/jobwatch-hpc/jobwatch/services/server"
)

// answering stands in for the agents of some nodes, which each give what answer returns.
func answering(nodes []string, answer func(n int, look bus.Look) event.Event) apitest.Mount {
	return func(ctx context.Context, service *server.Service, _ *api.API) error {
		for n, node := range nodes {
			service.Home.OnLook(node, func(look bus.Look) {
				e := answer(n, look)
				e.Type, e.Time, e.Node, e.Job = event.TypeStacks, time.Now(), node, look.Job
				go func() { _ = service.Home.Local(node).Publish(ctx, []event.Event{e}) }()
			})
		}
		return nil
	}
}

func waiting(ranks ...int) event.RankGroup {
	return event.RankGroup{Ranks: ranks, Frames: []string{"all_reduce (distributed_c10d.py:9)", "main (train.py:20)"}, Own: "main (train.py:20)"}
}

func loading(rank int) event.RankGroup {
	return event.RankGroup{Ranks: []int{rank}, Frames: []string{"load (train.py:5)"}, Own: "load (train.py:5)"}
}

func TestStacksPutsTheOddRankFirstAndSaysWhatIsMissing(t *testing.T) {
	s := apitest.Start(t, "api: {patience: 2s, stacks_wait: 3s}", answering([]string{"n01", "n02", "n03", "n04"}, func(n int, _ bus.Look) event.Event {
		return []event.Event{
			{Processes: &event.Processes{Size: 8, Groups: []event.RankGroup{waiting(0, 1)}}},
			{Processes: &event.Processes{Groups: []event.RankGroup{waiting(2), loading(3)}}, Spec: &event.JobSpec{User: "ann"}},
			{Processes: &event.Processes{Problem: "py-spy is not installed"}},
			{Processes: &event.Processes{Groups: []event.RankGroup{loading(6)}}, Spec: &event.JobSpec{User: "bob"}},
		}[n]
	}))
	t.Setenv("JOBWATCH_SERVER", s.URL)
	t.Setenv("JOBWATCH_TOKEN", s.Token(t, &v1.CreateTokenRequest{User: "ann"}))
	job := func(id, more string) string {
		return apitest.Line("job", -time.Minute, `"job":%q,"user":"ann",%s`, id, more)
	}
	s.Send(t, job("1", `"state":"running","nodes":{"n01":[],"n02":[],"n03":[],"n04":[],"n05":[]}`), job("2", `"state":"pending"`),
		job("3", `"state":"completed"`), job("26", `"state":"running","array":"25","aliases":["25_1"],"nodes":{"n03":[]}`), job("5", `"state":"running"`))
	s.StartJob(t, "7", "bob", "speech", "n01")
	const want = `Job 1: rank 3 on n02 is in load (train.py:5), and the other 3 wait in all_reduce.

Rank 3 on n02
    load (train.py:5)
Ranks 0-2 on n01 and n02
    all_reduce (distributed_c10d.py:9)
    main (train.py:20)

This shows 4 of its 8 ranks.
No answer from n05: each node needs a running agent of this release.
On n03: py-spy is not installed
On n04: the processes that claim to be the job's are another user's
`
	if got := expect(t, "stacks 1", "", 0, "", ""); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	expect(t, "stacks 25_1 --json", "", exitFailed, `{"job":"25_1","stacks":[],"problems":[{"reason":"py-spy is not installed","nodes":["n03"]}]}`, "no rank of job 25_1")
	expect(t, "stacks 25", "", exitUsage, "", "is an array")
	expect(t, "stacks 2", "", exitFailed, "", "job 2 is waiting in the queue")
	expect(t, "stacks 3", "", exitFailed, "", "job 3 has ended")
	expect(t, "stacks 5", "", exitFailed, "", "is on no node")
	expect(t, "stacks 7", "", exitFailed, "", `no job "7" of yours`)
}

func TestExplainShowsAHungJobsStacksOnce(t *testing.T) {
	var page strings.Builder
	hung := account.Account{Job: "1", Summary: "hung", Quote: "load (train.py:5)", Stacks: []event.RankGroup{loading(3), waiting(0, 1, 2)}}
	apitest.Must(t, writeAccount(&page, hung, false))
	const want = "Job 1 hung.\n  stacks      Rank 3\n                  load (train.py:5)\n              Ranks 0-2\n"
	if !strings.HasPrefix(page.String(), want) || strings.Count(page.String(), hung.Quote) != 1 {
		t.Errorf("got:\n%s", &page)
	}
}

func TestStacksOf8192RanksAreBounded(t *testing.T) {
	var nodes []string
	held := map[string][]string{}
	for n := range 1024 {
		nodes = append(nodes, fmt.Sprintf("n%04d", n))
		held[nodes[n]] = nil
	}
	s := apitest.Start(t, "api: {patience: 4s, stacks_wait: 50s}", answering(nodes, func(n int, _ bus.Look) event.Event {
		p := &event.Processes{Problem: fmt.Sprint("process ", n, " is not Python")}
		for rank := 8 * n; rank < 8*n+8; rank++ {
			p.Groups = append(p.Groups, event.RankGroup{Ranks: []int{rank}, Frames: []string{fmt.Sprintf("%200d", rank)}})
		}
		return event.Event{Processes: p}
	}))
	listed, _ := json.Marshal(held)
	s.Send(t, apitest.Line("job", -time.Minute, `"job":"1","state":"running","nodes":%s`, listed))
	s.StartJob(t, "2", "bob", "speech", "n01")
	line := expect(t, "stacks 1 --json --server "+s.URL+" --token-file "+saved(t, "token", s.Admin), "", 0, "", "")
	var report stacks.Report
	apitest.Must(t, json.Unmarshal([]byte(line), &report))
	if report.Seen() != 8192 || len(report.Unanswered) > 0 || len(line) > 64<<10 {
		t.Errorf("%d ranks in %d bytes, and no answer from %v", report.Seen(), len(line), report.Unanswered)
	}
}

func TestStacksAreLimitedForEachJobAndUser(t *testing.T) {
	var looks atomic.Int32
	s := apitest.Start(t, "", answering([]string{"n01"}, func(int, bus.Look) event.Event {
		looks.Add(1)
		return event.Event{Processes: &event.Processes{}}
	}))
	var ids []string
	for n := range 40 {
		ids = append(ids, fmt.Sprint(n))
		s.Send(t, apitest.Line("job", -time.Minute, `"job":"%d","state":"running","user":"ann","nodes":{"n01":[]}`, n))
	}
	s.StartJob(t, "bobs", "bob", "speech", "n01")
	refusedAt := func(token string, job func(n int) string) int {
		for n := range ids {
			if _, err := s.Client(t, token).Stacks(t.Context(), connect.NewRequest(&v1.StacksRequest{Job: job(n)})); connect.CodeOf(err) == connect.CodeResourceExhausted {
				return n
			}
		}
		t.Fatal("none was refused")
		return 0
	}
	ofUser := refusedAt(s.Token(t, &v1.CreateTokenRequest{User: "ann"}), func(n int) string { return ids[n] })
	ofJob := refusedAt(s.Admin, func(int) string { return "bobs" })
	if ofUser < 10 || ofJob < 3 || int(looks.Load()) != ofUser+ofJob {
		t.Errorf("a user got %d and a job %d, and the node was asked %d times", ofUser, ofJob, looks.Load())
	}
}
