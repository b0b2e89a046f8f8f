package api

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/services/server"
)

const (
	accountsFresh   = time.Minute
	accountsTimeout = 10 * time.Second
)

// accounts remembers the scheduler's answers for a minute, to spare it a query for each request.
type accounts struct {
	service *server.Service
	queries singleflight.Group

	mu     sync.Mutex
	byUser map[string]membership
}

type membership struct {
	accounts []string
	asked    time.Time
}

// of returns no accounts when the scheduler does not answer. The user then sees only their own jobs.
func (a *accounts) of(user string) []string {
	a.mu.Lock()
	known, ok := a.byUser[user]
	a.mu.Unlock()
	if ok && time.Since(known.asked) < accountsFresh {
		return known.accounts
	}
	answer, _, _ := a.queries.Do(user, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), accountsTimeout)
		defer cancel()
		found, err := sources.AccountsOf(ctx, a.service.Settings().Sources, user)
		if err != nil {
			found = nil
		}
		if err != nil && !errors.Is(err, ingest.ErrAbsent) {
			a.service.Log.Warn("the scheduler did not list a user's accounts", zap.String("user", user), zap.Error(err))
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		maps.DeleteFunc(a.byUser, func(_ string, m membership) bool { return time.Since(m.asked) >= accountsFresh })
		a.byUser[user] = membership{found, time.Now()}
		return found, nil
	})
	return answer.([]string)
}
