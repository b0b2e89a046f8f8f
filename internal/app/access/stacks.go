package access

import (
	"context"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/budget"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// looksOfJob holds for operators too, since each look costs all of a job's nodes some work.
var looksOfJob = budget.Budget{Of: "requests for one job's stacks", Size: 3, Per: 15 * time.Second}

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
	}
	if err := s.gate.Spend(s.caller, budget.Looks, 1); err != nil {
		return stacks.Report{}, err
	}
	if err := s.gate.ledger.Spend(s.cluster.Name()+"\x00"+job.Key, now, budget.Cost{Budget: looksOfJob, Amount: 1}); err != nil {
		_ = s.gate.Spend(s.caller, budget.Looks, -1) // Giving back cannot fail.
		return stacks.Report{}, s.gate.refuse(err)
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
