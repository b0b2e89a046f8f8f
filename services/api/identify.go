package api

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"
	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	"github.com/jobwatch-hpc/jobwatch/services/server"
)

// Identify returns the holder of a request's bearer token or, when that is a node, the user whom it vouches for.
func (a *API) Identify(r *http.Request) (auth.Caller, error) {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return auth.Caller{}, access.Errorf(connect.CodeUnauthenticated, "this needs a token: set JOBWATCH_TOKEN, or pass --token-file")
	}
	caller, err := a.authenticate(r.Context(), secret)
	if err != nil || r.Header.Get(apiclient.UserHeader) == "" {
		return caller, err
	}
	user, userErr := url.QueryUnescape(r.Header.Get(apiclient.UserHeader))
	uid, uidErr := strconv.Atoi(r.Header.Get(apiclient.UIDHeader))
	switch {
	case !caller.IsNode():
		return auth.Caller{}, access.Denied("only a node may vouch for a user")
	case userErr != nil || uidErr != nil || (auth.Caller{Role: auth.RoleUser, User: user}).Validate() != nil:
		return auth.Caller{}, access.Invalid("%s and %s must name a user", apiclient.UserHeader, apiclient.UIDHeader)
	case caller.Role == auth.RoleLogin:
		vouched := a.localUser(user, uid)
		vouched.Cluster = caller.Cluster
		return vouched, nil
	}
	return auth.Caller{Role: auth.RoleUser, User: user, UID: &uid, Cluster: caller.Cluster, Node: caller.Node}, nil
}

// identifyPeer returns the user who made a request at a Unix socket.
func (a *API) identifyPeer(r *http.Request) (auth.Caller, error) {
	peer, err := socket.PeerOf(r.Context())
	if err != nil {
		return auth.Caller{}, connect.NewError(connect.CodeUnauthenticated, err)
	}
	return a.localUser(peer.User, peer.UID), nil
}

// authenticate returns the holder of a token.
func (a *API) authenticate(ctx context.Context, secret string) (auth.Caller, error) {
	caller, err := a.Tokens.Check(ctx, strings.TrimSpace(secret))
	if errors.Is(err, auth.ErrRefused) {
		return auth.Caller{}, access.Errorf(connect.CodeUnauthenticated, "%w", err)
	}
	if err != nil {
		return auth.Caller{}, a.Unavailable(err)
	}
	return caller, nil
}

// localUser is a user whom a trusted host's kernel has identified, with the accounts that the scheduler gives them.
func (a *API) localUser(user string, uid int) auth.Caller {
	return auth.Caller{Role: auth.RoleUser, User: user, UID: &uid, Accounts: a.accounts.of(user)}
}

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
