package account

import (
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

func TestARequeueByADeadNodeIsTheClustersFault(t *testing.T) {
	ended := time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)
	stored := Stored{Run: &jobs.Run{Job: "7", JobSpec: event.JobSpec{State: event.StateRequeued, Ended: ended}}}
	if a := stored.Account(nil); a.Outcome != Cancelled {
		t.Errorf("a plain requeue is %s", a.Outcome)
	}
	stored.Incidents = [][]*event.Finding{{{Effect: event.Crashed, Node: "n03", Headline: "n03 is down", Onset: ended.Add(-time.Minute)}}}
	if a := stored.Account(nil); a.Outcome != Crashed || a.Blame != event.BlameCluster || a.Node != "n03" {
		t.Errorf("got %+v", a)
	}
}
