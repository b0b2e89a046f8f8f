package access

import (
	"context"
	"fmt"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

const (
	// Each look costs all of a job's nodes some work. So a job, and a user, get one each lookEvery, or a few at once.
	lookEvery                  = 5 * time.Second
	looksOfJob, looksOfOneUser = 3, 10
)

// Stacks asks a running job's nodes where its ranks are. They are for those who may read quotes of its log.
func (s *Session) Stacks(ctx context.Context, id string) (stacks.Report, error) {
	job, err := s.namedJob(ctx, id, "check its id, or wait for the scheduler to report it")
	if err != nil {
		return stacks.Report{}, err
	}
	refuse := func(why string) (stacks.Report, error) {
		return stacks.Report{}, Errorf(connect.CodeFailedPrecondition, "job %s %s", job.KnownAs(), why)
	}
	nodes, now := job.NodeNames(), time.Now()
	switch {
	case job.State == event.StatePending || job.State == event.StateRequeued:
		return refuse("is waiting in the queue, and has no processes yet")
	case job.Over():
		return refuse("has ended: jobwatch explain " + job.KnownAs() + " says how")
	case len(nodes) == 0:
		return refuse("is on no node that the server knows of")
	case !s.gate.jobLooks.allow(s.cluster.Name()+"\x00"+job.Key, now) || !s.caller.Operator() && !s.gate.userLooks.allow(s.caller.User, now):
		tooSoon := connect.NewError(connect.CodeResourceExhausted, fmt.Errorf("stacks are taken at most once in %v for each job and user", lookEvery))
		tooSoon.Meta().Set("Retry-After", fmt.Sprint(lookEvery.Seconds()))
		return stacks.Report{}, tooSoon
	}
	ctx, cancel := context.WithTimeout(ctx, s.gate.options.Settings.StacksWait)
	defer cancel()
	events, err := s.cluster.Stacks(ctx, &job.Run)
	if err != nil {
		return stacks.Report{}, s.gate.Unavailable(err)
	}
	answers := map[string]*event.Processes{}
	for _, e := range events {
		node := job.NodeFor(e.Node)
		answers[node] = e.Processes
		if !job.OwnedBy(e.Spec) {
			answers[node] = &event.Processes{Problem: "the processes that claim to be the job's are another user's"}
		}
	}
	return stacks.NewReport(job.KnownAs(), nodes, answers), nil
}

func (v siteService) Stacks(ctx context.Context, r *connect.Request[v1.StacksRequest]) (*connect.Response[v1.StacksResponse], error) {
	return answer(ctx, v.gate, r.Msg.Cluster, func(s *Session, response *v1.StacksResponse) error {
		report, err := s.Stacks(ctx, r.Msg.Job)
		response.Summary, response.Stacks, response.Line = text(report.Summary), each(report.Stacks, groupMessage), lineOf(report)
		return err
	})
}
