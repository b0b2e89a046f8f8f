package api

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/services/auth"
)

// An agent adds these headers to a request that it passes on from its socket.
const (
	userHeader = "Jobwatch-User"
	uidHeader  = "Jobwatch-Uid"
)

// Vouch marks a node's request as made for a user at its socket.
func Vouch(header http.Header, user string, uid int) {
	header.Set(userHeader, url.QueryEscape(user))
	header.Set(uidHeader, strconv.Itoa(uid))
}

// Identify returns the holder of a request's bearer token or, when that is a node, the user whom it vouches for.
func (a *API) Identify(r *http.Request) (auth.Caller, error) {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return auth.Caller{}, failure(connect.CodeUnauthenticated, "this needs a token: set JOBWATCH_TOKEN, or pass --token-file")
	}
	caller, err := a.authenticate(r.Context(), secret)
	if err != nil || r.Header.Get(userHeader) == "" {
		return caller, err
	}
	user, userErr := url.QueryUnescape(r.Header.Get(userHeader))
	uid, uidErr := strconv.Atoi(r.Header.Get(uidHeader))
	switch {
	case !caller.IsNode():
		return auth.Caller{}, denied("only a node may vouch for a user")
	case userErr != nil || uidErr != nil || (auth.Caller{Role: auth.RoleUser, User: user}).Validate() != nil:
		return auth.Caller{}, invalid("%s and %s must name a user", userHeader, uidHeader)
	case caller.Role == auth.RoleLogin:
		vouched := a.localUser(user, uid)
		vouched.Cluster = caller.Cluster
		return vouched, nil
	}
	return auth.Caller{Role: auth.RoleUser, User: user, UID: &uid, Cluster: caller.Cluster, Node: caller.Node}, nil
}

func (a *API) authenticate(ctx context.Context, secret string) (auth.Caller, error) {
	caller, err := a.options.Tokens.Check(ctx, strings.TrimSpace(secret))
	if errors.Is(err, auth.ErrRefused) {
		return auth.Caller{}, failure(connect.CodeUnauthenticated, "%w", err)
	}
	if err != nil {
		return auth.Caller{}, a.unavailable(err)
	}
	return caller, nil
}

// localUser is a user whom a trusted host's kernel has identified, with the accounts that the scheduler gives them.
func (a *API) localUser(user string, uid int) auth.Caller {
	return auth.Caller{Role: auth.RoleUser, User: user, UID: &uid, Accounts: a.accounts.of(user)}
}
