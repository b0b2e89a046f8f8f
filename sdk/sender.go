package sdk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1/jobwatchv1connect"
)

const (
	batchSize   = 1000
	callTimeout = 20 * time.Second
	longestWait = 5 * time.Second
)

// sender is the goroutine that empties a run's queues.
type sender struct {
	*Run
	batch []*v1.Progress
	began time.Time
	told  map[string]bool
}

func (s *sender) work(ctx context.Context) {
	defer s.abandon()
	wake := s.closing
	for wait, backoff := interval, interval; ; {
		select {
		case <-ctx.Done():
			return
		case <-wake:
			wake = nil
		case <-time.After(wait):
		}
		closing := wake == nil
		err := cmp.Or(s.sendRequest(ctx), s.sendBatch(ctx))
		switch {
		case err == nil && s.backlog(closing):
			wait, backoff = 0, interval
		case err == nil && !closing:
			wait, backoff = interval, interval
		case err == nil, closing && (errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist)):
			return // All is sent, or nobody is listening.
		case closing:
			wait = interval / 2
		default:
			// Ranks must not all come back at once.
			wait, backoff = backoff/2+rand.N(backoff/2), min(2*backoff, longestWait)
		}
	}
}

func (s *sender) backlog(closing bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.requests) > 0 || len(s.progress) >= batchSize || closing && len(s.progress) > 0
}

func (s *sender) abandon() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropped += len(s.batch) + len(s.progress) + len(s.requests)
	s.progress, s.requests = nil, nil
}

func (s *sender) sendRequest(ctx context.Context) error {
	s.mu.Lock()
	waiting := s.requests
	s.mu.Unlock()
	if len(waiting) == 0 {
		return nil
	}
	if err := s.call(ctx, 1, waiting[0]); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = s.requests[1:]
	return nil
}

func (s *sender) sendBatch(ctx context.Context) error {
	s.mu.Lock()
	n := min(batchSize-len(s.batch), len(s.progress))
	s.batch, s.progress = append(s.batch, s.progress[:n]...), s.progress[n:]
	s.mu.Unlock()
	if len(s.batch) == 0 {
		return nil
	}
	report := proto.CloneOf(s.who)
	report.Sent, report.Progress = timestamppb.Now(), s.batch
	err := s.call(ctx, len(s.batch), func(ctx context.Context) error {
		_, err := s.connection.client().Report(ctx, connect.NewRequest(report))
		return err
	})
	if err == nil {
		s.batch = nil
	}
	return err
}

// call sends some items, and returns an error only if they are worth another try.
func (s *sender) call(ctx context.Context, items int, send func(context.Context) error) error {
	callCtx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := send(callCtx)
	switch {
	case err == nil, ctx.Err() != nil:
	case rejected(err):
		s.tellOnce(err.Error(), err)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.dropped += items
		return nil
	case connect.CodeOf(err) != connect.CodeNotFound || time.Since(s.began) > discovery:
		s.tellOnce("unreachable", fmt.Errorf("reports are held, and resume by themselves: %w", err))
	}
	return err
}

func (s *sender) tellOnce(topic string, err error) {
	if !s.told[topic] {
		s.told[topic] = true
		s.onError(err)
	}
}

// Subscription names who is to hear of a job's incidents.
type Subscription struct {
	// Email is an address, and Slack a channel. Either may be empty.
	Email, Slack string
	// Severity is the least to be told of: info, warning (the default) or critical.
	Severity string
	// Kinds are those to be told of. Empty means all.
	Kinds []string
	// Finished also tells them when the job ends. With neither Email nor Slack, its owner is told.
	Finished bool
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
			Cluster: r.cluster, Job: r.id, Recipients: to, Severity: s.Severity, Kinds: slices.Clone(s.Kinds), Finished: s.Finished,
		})
	}
}

// Unsubscribe removes a subscription's recipients from the job, in the background.
func (r *Run) Unsubscribe(s Subscription) {
	for _, to := range s.recipients() {
		later(r, jobwatchv1connect.JobServiceClient.Unsubscribe, &v1.UnsubscribeRequest{
			Cluster: r.cluster, Job: r.id, Recipients: to, Finished: len(to) == 0,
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

// recipients go in a request each, so that one wrong address does not have the other refused. The owner's request has none.
func (s Subscription) recipients() [][]*v1.Recipient {
	if s.Finished && s.Email == "" && s.Slack == "" {
		return [][]*v1.Recipient{nil}
	}
	both := []*v1.Recipient{{Channel: "email", To: s.Email}, {Channel: "slack", To: s.Slack}}
	return slices.Collect(slices.Chunk(slices.DeleteFunc(both, func(r *v1.Recipient) bool { return r.To == "" }), 1))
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
