package agent

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestAnAgentServesItsJobsUnderEitherName(t *testing.T) {
	t.Parallel()
	const bare, full = "n01", "n01.example.org"
	for _, site := range []struct{ scheduled, own, typed string }{{full, full, full}, {full, bare, bare}, {bare, full, full}} {
		t.Run(site.scheduled+" as "+site.own, func(t *testing.T) {
			t.Parallel()
			s := apitest.Start(t, brisk)
			o := optionsFor(t, s, s.Token(t, &v1.CreateTokenRequest{Role: "node", Node: site.own}))
			o.Node = site.own
			job := startJobProcessOn(t, s, &o, site.scheduled, "kill -STOP $$")
			client, _ := start(t, o)
			admin := s.Client(t, s.Admin)
			apitest.Await(t, "the agent's first message", func() bool {
				status, err := admin.GetStatus(t.Context(), connect.NewRequest(&v1.GetStatusRequest{}))
				return err == nil && len(status.Msg.Sources) > 0
			})
			apitest.Await(t, "the stopped rank", func() bool {
				response, err := client.Stacks(t.Context(), connect.NewRequest(&v1.StacksRequest{Job: job}))
				return err == nil && len(response.Msg.Stacks) == 1 && response.Msg.Stacks[0].Nodes[0] == site.scheduled
			})

			apitest.Must(t, report(t, client, job, &v1.Progress{What: &v1.Progress_Error{Error: &v1.Failure{Class: "cuda_oom", Text: "no memory"}}}))
			s.Send(t, apitest.Line("job", 0, `"job":%q,"state":"failed"`, job))
			apitest.Await(t, "the job's error, on the scheduler's node", func() bool {
				cause := s.Incident(t, job).Cause
				return cause.Quote == "no memory" && cause.Node == site.scheduled
			})

			s.Send(t, apitest.Line("device", 0, `"node":%q,"device":"0","source":"kernel-log","values":{"gpu_xid":79}`, site.own))
			apitest.Await(t, "the node's story", func() bool {
				response, err := admin.ListNodes(t.Context(), connect.NewRequest(&v1.ListNodesRequest{Node: site.typed}))
				if err != nil {
					return false
				}
				node := response.Msg.Nodes[0]
				return node.Node == site.scheduled && node.Attention && strings.Contains(node.Line, fmt.Sprintf(`"job":%q`, job))
			})
			ended, err := admin.MarkRepaired(t.Context(), connect.NewRequest(&v1.MarkRepairedRequest{Node: site.typed}))
			if err != nil || len(ended.Msg.Findings) != 1 {
				t.Errorf("the repair gave %v, %v", ended, err)
			}
		})
	}
}

func TestANodeSeesNothingOfItsTwinsJobs(t *testing.T) {
	t.Parallel()
	s, me := apitest.Start(t, brisk), socket.UserName(t.Context(), os.Getuid())
	s.StartJob(t, "1", me, "vision", "n1.east")
	s.StartJob(t, "2", me, "vision", "n1.west")
	s.StartJob(t, "3", me, "vision", "n2.west")
	for node, want := range map[string]string{"n1.east": "1", "n1.west": "2", "n1": "", "n2": "3", "n2.east": ""} {
		client := s.Client(t, s.Token(t, &v1.CreateTokenRequest{Role: "node", Node: node}))
		apitest.Await(t, "the jobs of "+node, func() bool {
			listed, err := client.ListJobs(t.Context(), connect.NewRequest(&v1.ListJobsRequest{OnlyRunning: true}))
			apitest.Must(t, err)
			got := ""
			for _, job := range listed.Msg.Jobs {
				got += job.Job
			}
			return got == want
		})
		for _, job := range []string{"1", "2", "3"} {
			if err := report(t, client, job, &v1.Progress{What: &v1.Progress_Heartbeat{Heartbeat: &v1.Heartbeat{}}}); (err == nil) != (job == want) {
				t.Errorf("%s's report for job %s gave %v", node, job, err)
			}
		}
	}
}
