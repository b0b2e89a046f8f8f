package sdk

import (
	"context"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1/jobwatchv1connect"
)

// Subscription names who is to hear of a job's incidents.
type Subscription struct {
	// Email is an address, and Slack a channel. Either may be empty.
	Email, Slack string
	// Severity is the least to be told of: info, warning (the default) or critical.
	Severity string
	// Kinds are those to be told of. Empty means all.
	Kinds []string
}

// Limits are a job's own thresholds. A field that is zero stays as it was.
type Limits struct {
	// MinSilence is the shortest silence that counts as a stall.
	MinSilence time.Duration
	// Startup, Eval and Checkpoint are the longest that each phase may take.
	Startup, Eval, Checkpoint time.Duration
	// Slowdown is the growth in step time that counts, such as 0.15.
	Slowdown float64
	// Ignore lists the kinds that are not to be judged.
	Ignore []string
}

// Subscribe adds recipients to the job, in the background.
func (r *Run) Subscribe(s Subscription) {
	for _, to := range s.recipients() {
		later(r, jobwatchv1connect.JobServiceClient.Subscribe, &v1.SubscribeRequest{
			Cluster: r.cluster, Job: r.id, Recipients: []*v1.Recipient{to}, Severity: s.Severity, Kinds: slices.Clone(s.Kinds),
		})
	}
}

// Unsubscribe removes a subscription's recipients from the job, in the background.
func (r *Run) Unsubscribe(s Subscription) {
	for _, to := range s.recipients() {
		later(r, jobwatchv1connect.JobServiceClient.Unsubscribe, &v1.UnsubscribeRequest{
			Cluster: r.cluster, Job: r.id, Recipients: []*v1.Recipient{to},
		})
	}
}

// SetLimits sets the thresholds of this attempt, in the background.
func (r *Run) SetLimits(l Limits) {
	later(r, jobwatchv1connect.JobServiceClient.SetLimits, &v1.SetLimitsRequest{
		Cluster: r.cluster, Job: r.id, Attempt: r.who.Attempt, Slowdown: l.Slowdown, Ignore: slices.Clone(l.Ignore),
		MinSilence: limit(l.MinSilence), Startup: limit(l.Startup), Eval: limit(l.Eval), Checkpoint: limit(l.Checkpoint),
	})
}

// recipients go in a request each, so that one wrong address does not have the other refused.
func (s Subscription) recipients() []*v1.Recipient {
	both := []*v1.Recipient{{Channel: "email", To: s.Email}, {Channel: "slack", To: s.Slack}}
	return slices.DeleteFunc(both, func(r *v1.Recipient) bool { return r.To == "" })
}

func limit(d time.Duration) *durationpb.Duration {
	if d == 0 {
		return nil
	}
	return durationpb.New(d)
}

// later queues a call. Calls are made in order.
func later[In, Out any](r *Run, method func(jobwatchv1connect.JobServiceClient, context.Context, *connect.Request[In]) (*connect.Response[Out], error), message *In) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed:
	case len(r.requests) == maxRequests:
		r.dropped++
	default:
		r.requests = append(r.requests, func(ctx context.Context) error {
			_, err := method(r.connection.client(), ctx, connect.NewRequest(message))
			return err
		})
	}
}
