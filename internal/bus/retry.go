package bus

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

type retrier func(ctx context.Context, attempt func(context.Context) error) error

// retry repeats an attempt until it succeeds, fails for good, or ctx ends.
func retry(ctx context.Context, attempt func(context.Context) error) error {
	return retryFrom(ctx, requestTimeout, attempt)
}

// retryRead is retry for requests that any replica may answer. NATS keeps routing some of them to a frozen or cut-off
// server for over a minute, so the first attempts have short timeouts.
func (b *Bus) retryRead(ctx context.Context, attempt func(context.Context) error) error {
	if b.replicas == 1 {
		return retry(ctx, attempt)
	}
	return retryFrom(ctx, 200*time.Millisecond, attempt)
}

func retryFrom(ctx context.Context, timeout time.Duration, attempt func(context.Context) error) error {
	pauses := backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: 2 * time.Second}
	for ; ; timeout = min(timeout*3/2, requestTimeout) {
		if err := checkGuard(ctx); err != nil {
			return err
		}
		bounded, cancel := context.WithTimeout(ctx, timeout)
		err := attempt(bounded)
		cancel()
		if err == nil || permanent(err) {
			return err
		}
		if !wait.Sleep(ctx, pauses.NextBackOff()) {
			return errors.Join(err, ctx.Err())
		}
	}
}

// The codes with which JetStream says that waiting will not help.
const (
	codeStorageExceeded jetstream.ErrorCode = 10047
	codeInvalidConfig   jetstream.ErrorCode = 10052
	codeNotClustered    jetstream.ErrorCode = 10074
	// codeNoPeers is a bad request by its status, but passes once the cluster's servers are all up.
	codeNoPeers jetstream.ErrorCode = 10005
	// codeWriteInFlight means that another write to the key is under way. That one may still fail, so this is not yet a conflict.
	codeWriteInFlight jetstream.ErrorCode = 10164
)

func permanent(err error) bool {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		switch refusal.ErrorCode {
		case codeStorageExceeded, codeInvalidConfig, codeNotClustered:
			return true
		case codeNoPeers, codeWriteInFlight:
			return false
		}
		return refusal.Code == http.StatusBadRequest
	}
	return errors.Is(err, nats.ErrConnectionClosed) || errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, ErrRefused) ||
		errors.Is(err, jetstream.ErrKeyNotFound) || errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, jetstream.ErrInvalidKey)
}
