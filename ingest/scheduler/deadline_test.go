package scheduler

import (
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestAPollerReportsADeadlineWhenItMoves(t *testing.T) {
	start := time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)
	p := NewPoller(nil, 0)
	// All are minutes. A want of zero is no event.
	for _, poll := range []struct{ at, limit, remaining, want time.Duration }{
		{1, 100, 100, 100},
		{10, 100, 92, 0},
		{11, 101, 92, 101},                  // The limit was raised.
		{50, 101, 81, 131},                  // It was suspended for half an hour.
		{51, 101, 81, 0},                    // The count of time used lags.
		{52, 201, 179, 231},                 // The limit was raised again,
		{53, 0, 0, Unlimited / time.Minute}, // and lifted.
		{54, 0, 0, 0},
	} {
		job := Job{ID: "1", Remaining: poll.remaining * time.Minute, JobSpec: event.JobSpec{
			State: event.StateRunning, Started: start, Deadline: start.Add(poll.limit * time.Minute),
		}}
		job.Normalise()
		var sink ingest.Collected
		p.update(job, start.Add(poll.at*time.Minute), &sink)
		var got time.Duration
		for _, e := range sink.Events {
			got = e.Spec.Deadline.Sub(start) / time.Minute
		}
		if got != poll.want {
			t.Errorf("at minute %d the deadline was reported as %d, want %d", poll.at, got, poll.want)
		}
	}
}
