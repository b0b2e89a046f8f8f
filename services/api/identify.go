package api

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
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
