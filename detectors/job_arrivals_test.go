package detectors

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestATimeoutIsPutDownToTheRankThatNeverArrived(t *testing.T) {
	const timeout = "Watchdog caught collective operation timeout"
	// waits has the log tell of the ranks of a job, all but one of which wait.
	waits := func(s *story, second float64, size, absent int) {
		for rank := range size {
			if rank != absent {
				position := &event.Collective{GroupRank: rank, Sequence: 9, Waiting: true}
				speaker{s, event.SourceLog, rank}.say(second, event.Event{Type: event.TypeCollective, Collective: position})
			}
		}
	}
	runJobCases(t, []jobCase{
		{name: "by the SDK", want: []outcome{{"training_crashed", 100, 125, "rank=2 device=n1/|hung waiting for rank 2 on n1"}}, tell: func(s *story) {
			for rank := range 4 {
				if s.sdk(rank).train(1, 95, 1); rank != 2 {
					s.sdk(rank).fail(100, event.ClassNCCLTimeout, timeout)
				}
			}
			s.state(120, event.StateFailed, "")
		}},
		{name: "by a large job's log, after the finding has opened", live: true, want: []outcome{{"training_crashed", 100, 115, "rank=77"}}, tell: func(s *story) {
			s.log().train(1, 95, 1).beat(0, 150, "").fail(100, event.ClassNCCLTimeout, timeout)
			waits(s, 130, 200, 77)
		}},
		{name: "by nothing", want: []outcome{{"training_crashed", 100, 125, "nobody device=/"}}, tell: func(s *story) {
			for rank := range 4 {
				s.sdk(rank).train(1, 95, 1)
			}
			s.sdk(1).fail(100, event.ClassNCCLTimeout, timeout)
			s.state(120, event.StateFailed, "")
		}},
		{name: "positions alone are no crash", tell: func(s *story) {
			s.log().train(1, 95, 1)
			waits(s, 50, 4, 2)
		}},
	})
}
