package sdk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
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
