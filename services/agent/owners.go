package agent

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

const (
	ownerFresh = time.Minute
	// ownerKept is how long an answer stays cached after its job's last report.
	ownerKept  = time.Hour
	askTimeout = 5 * time.Second
)

// owners caches which user may report for which job. While the server is away, its last answer holds.
type owners struct {
	client *apiclient.Client

	mu    sync.Mutex
	known map[ownerKey]cachedRun
}

type ownerKey struct {
	uid int
	job string
}

type cachedRun struct {
	run   *jobs.Run
	asked time.Time
}

// check returns the job's run, if it is the peer's and holds this node.
func (o *owners) check(ctx context.Context, peer socket.Peer, job string, attempt int) (*jobs.Run, error) {
	if job == "" {
		return nil, connect.NewError(connect.CodeInvalidArgument, errors.New("name a job"))
	}
	key := ownerKey{peer.UID, job}
	o.mu.Lock()
	last, cached := o.known[key]
	cached = cached && attempt <= last.run.Attempt
	fresh := cached && time.Since(last.asked) < ownerFresh
	if cached && !fresh {
		// The job's other ranks go on with the old answer while this one asks.
		o.known[key] = cachedRun{last.run, time.Now()}
	}
	o.mu.Unlock()
	if fresh {
		return last.run, nil
	}
	run, err := o.ask(ctx, peer, job)
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.known, func(_ ownerKey, p cachedRun) bool { return time.Since(p.asked) > ownerKept })
	switch {
	case connect.CodeOf(err) == connect.CodeNotFound:
		delete(o.known, key)
		return nil, connect.NewError(connect.CodeNotFound, errors.New(access.Reason(err)))
	case err != nil && cached:
		return last.run, nil
	case err != nil:
		return nil, serverAway()
	case attempt > run.Attempt:
		return nil, connect.NewError(connect.CodeNotFound, errors.New("the scheduler has not reported this attempt yet"))
	}
	o.known[key] = cachedRun{run, time.Now()}
	return run, nil
}

func (o *owners) ask(ctx context.Context, peer socket.Peer, job string) (*jobs.Run, error) {
	request := connect.NewRequest(&v1.ListJobsRequest{Job: job})
	apiclient.Vouch(request.Header(), peer.User, peer.UID)
	runs, err := listRuns(ctx, o.client, request)
	if err != nil {
		return nil, err
	}
	if len(runs) != 1 {
		return nil, errors.New("the server did not name one run")
	}
	return &runs[0], nil
}

func listRuns(ctx context.Context, client *apiclient.Client, request *connect.Request[v1.ListJobsRequest]) ([]jobs.Run, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	response, err := client.ListJobs(ctx, request)
	if err != nil {
		return nil, err
	}
	runs := make([]jobs.Run, len(response.Msg.Jobs))
	for i, job := range response.Msg.Jobs {
		if err := json.Unmarshal([]byte(job.Line), &runs[i]); err != nil {
			return nil, err
		}
	}
	return runs, nil
}
