package jobs

import (
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestADeadlineMovesWithTheLimitAndWithSuspension(t *testing.T) {
	minute := func(n int) time.Time { return time.Date(2026, 3, 2, 10, n, 0, 0, time.UTC) }
	var r Run
	for _, c := range []struct {
		at   int
		spec event.JobSpec
		want int
	}{
		{0, event.JobSpec{State: event.StateRunning, Deadline: minute(60), QOS: "high", Interactive: true}, 60},
		{5, event.JobSpec{State: event.StateRunning}, 60},
		{10, event.JobSpec{State: event.StateRunning, Deadline: minute(50)}, 50},
		{7, event.JobSpec{State: event.StateRunning, Deadline: minute(60), QOS: "low"}, 50},
		{20, event.JobSpec{State: event.StateSuspended}, 50},
		{35, event.JobSpec{State: event.StateRunning}, 65},
		{40, event.JobSpec{State: event.StateSuspended}, 65},
		{45, event.JobSpec{State: event.StateRunning, Deadline: minute(69)}, 69},
		{50, event.JobSpec{State: event.StateFailed}, 69},
	} {
		r.update(minute(c.at), &c.spec)
		if !r.Deadline.Equal(minute(c.want)) || r.QOS != "high" || !r.Interactive {
			t.Errorf("after the event of minute %d: %+v", c.at, r.JobSpec)
		}
	}
}
