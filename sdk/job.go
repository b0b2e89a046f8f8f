package sdk

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// Incident is the findings that share a cause.
type Incident = v1.Incident

// ErrNoJob means that neither the options nor the environment name a job.
var ErrNoJob = errors.New("this process is in no job: set JOBWATCH_JOB")

const (
	// discovery is how long the scheduler may take to report a job.
	discovery = time.Minute
	// streamSilence is four of the service's keep-alives.
	streamSilence = time.Minute
)

// Job reads one job's incidents. It reports nothing, needs no closing, and is safe for concurrent use.
type Job struct {
	id, cluster string
	connection  *connection
	// unusable says why there is no connection.
	unusable error
}

// NewJob does no I/O on the network. Options that cannot work show as errors of its calls.
func NewJob(o Options) *Job {
	j := &Job{id: o.job(), cluster: cmp.Or(o.Cluster, setting("JOBWATCH_CLUSTER")), unusable: ErrNoJob}
	if j.id != "" {
		j.connection, j.unusable = dial(o)
	}
	return j
}

// Incidents lists the job's incidents, open and resolved, in the order opened. It waits for the service.
func (j *Job) Incidents(ctx context.Context) ([]*Incident, error) {
	if j.unusable != nil {
		return nil, j.unusable
	}
	defer j.connection.transport.CloseIdleConnections()
	request := connect.NewRequest(&v1.ListIncidentsRequest{Cluster: j.cluster, Job: j.id})
	response, err := j.connection.client().ListIncidents(ctx, request)
	for range j.connection.clients[1:] {
		if connect.CodeOf(err) == connect.CodeUnavailable {
			response, err = j.connection.client().ListIncidents(ctx, request)
		}
	}
	if err != nil {
		return nil, err
	}
	return response.Msg.Incidents, nil
}

// StreamIncidents yields each incident, and again whenever it changes. It rides out outages, and ends
// with an error when ctx ends, the service refuses it, or the job stays unknown for a minute.
func (j *Job) StreamIncidents(ctx context.Context) iter.Seq2[*Incident, error] {
	return func(yield func(*Incident, error) bool) {
		if j.unusable != nil {
			yield(nil, j.unusable)
			return
		}
		defer j.connection.transport.CloseIdleConnections()
		seen := map[string]*Incident{}
		yieldChanged := func(incident *Incident) bool {
			if incident == nil || proto.Equal(seen[incident.Id], incident) {
				return true
			}
			seen[incident.Id] = proto.CloneOf(incident)
			return yield(incident, nil)
		}
		for known := time.Now(); ; {
			wanted, err := j.stream(ctx, yieldChanged)
			if !wanted {
				return
			}
			code := connect.CodeOf(err)
			if code != connect.CodeNotFound {
				known = time.Now()
			}
			if rejected(err) || code == connect.CodeUnauthenticated || time.Since(known) > discovery {
				yield(nil, err)
				return
			}
			select {
			case <-ctx.Done():
				yield(nil, ctx.Err())
				return
			case <-time.After(interval):
			}
		}
	}
}

// stream reads one connection until it ends or falls silent. wanted is false if each returned false.
func (j *Job) stream(ctx context.Context, each func(*Incident) bool) (wanted bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(streamSilence, cancel)
	defer silence.Stop()
	stream, err := j.connection.client().WatchIncidents(ctx, connect.NewRequest(&v1.WatchIncidentsRequest{Cluster: j.cluster, Job: j.id}))
	if err != nil {
		return true, err
	}
	defer func() {
		cancel() // Or Close would read on to the stream's end.
		stream.Close()
	}()
	for stream.Receive() {
		if !each(stream.Msg().Incident) {
			return false, nil
		}
		silence.Reset(streamSilence)
	}
	return true, stream.Err()
}
