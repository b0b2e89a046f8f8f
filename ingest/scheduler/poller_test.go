package scheduler

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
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

func TestTheNodesAreAskedForAtOnceWhenAJobMayHaveLostOne(t *testing.T) {
	for state, want := range map[event.State]int{event.StateRequeued: 2, event.StateNodeFail: 2, event.StateFailed: 1} {
		q, now := &nodeQueue{}, time.Now()
		poller := NewPoller(Queues{q}, 0)
		for n, state := range []event.State{event.StateRunning, state} {
			q.state = state
			if err := poller.Poll(t.Context(), now.Add(time.Duration(n)*defaultInterval), &ingest.Collected{}); err != nil {
				t.Fatal(err)
			}
		}
		if q.asked != want {
			t.Errorf("with a job %s they were asked for %d times, want %d", state, q.asked, want)
		}
	}
}

// nodeQueue lists one job, and counts the requests for its nodes.
type nodeQueue struct {
	Queue
	state event.State
	asked int
}

func (q *nodeQueue) List(context.Context) (Listing, error) {
	return Listing{Jobs: []Job{{ID: "1", JobSpec: event.JobSpec{State: q.state}}}}, nil
}

func (q *nodeQueue) Nodes(context.Context) ([]Node, error) {
	q.asked++
	return nil, nil
}
