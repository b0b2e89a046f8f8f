package scheduler

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
)

type slowQueue struct {
	Queue
	takes time.Duration
	err   error
	asked int
}

func (q *slowQueue) List(context.Context) (Listing, error) {
	q.asked++
	time.Sleep(q.takes)
	return Listing{}, q.err
}

func TestASlowControllerRestsWhetherItAnswersOrNot(t *testing.T) {
	for q, most := range map[*slowQueue]int{
		{}:                         360,
		{takes: 6 * time.Second}:   67,
		{takes: 110 * time.Second}: 18,
		{takes: 10 * time.Second, err: context.DeadlineExceeded}: 40,
		{takes: Timeout, err: context.DeadlineExceeded}:          17,
	} {
		synctest.Test(t, func(t *testing.T) {
			poller := NewPoller(Queues{q}, 0)
			for end := time.Now().Add(time.Hour); time.Now().Before(end); time.Sleep(10 * time.Second) {
				_ = poller.Poll(t.Context(), time.Now(), &ingest.Collected{})
			}
			if q.asked > most || q.asked < most*3/4 {
				t.Errorf("%+v in an hour, want up to %d", q, most)
			}
		})
	}
}
