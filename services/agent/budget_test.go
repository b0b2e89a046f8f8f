package agent

import (
	"os"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestAFloodAtTheSocketIsRefusedAndTheEngineTold(t *testing.T) {
	t.Parallel()
	s := apitest.Start(t, brisk)
	s.StartJob(t, "1", socket.UserName(t.Context(), os.Getuid()), "vision", "n01")
	client, _ := start(t, optionsFor(t, s, s.Admin))
	stacks := slices.Repeat([]*v1.Progress{{What: &v1.Progress_Heartbeat{Heartbeat: &v1.Heartbeat{Stack: strings.Repeat("x", 15<<10)}}}}, 400)
	var err error
	rank := int32(0)
	for ; rank < 20 && err == nil; rank++ {
		_, err = client.Report(t.Context(), connect.NewRequest(&v1.ReportRequest{Job: "1", Rank: rank, Progress: stacks}))
	}
	if rank != 8 || connect.CodeOf(err) != connect.CodeResourceExhausted {
		t.Fatalf("report %d gave %v", rank, err)
	}
	apitest.Await(t, "the engine to hear of the refusal", func() bool {
		jobs, err := client.ListJobs(t.Context(), connect.NewRequest(&v1.ListJobsRequest{Job: "1"}))
		return err == nil && strings.Contains(jobs.Msg.Jobs[0].Line, `"refusal":"over your budget`)
	})
}
