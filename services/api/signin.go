package api

import (
	"context"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// ticketLifetime is how long a sign-in link waits to be used.
const ticketLifetime = time.Hour

// User is somebody whom a trusted proxy has named, with the accounts that the scheduler gives them.
func (a *API) User(name string) auth.Caller {
	return auth.Caller{Role: auth.RoleUser, User: name, Accounts: a.accounts.of(name)}
}

// Ticket returns a secret that signs one browser in as the caller, who showed the token, if any.
func (a *API) Ticket(ctx context.Context, caller auth.Caller, token string) (string, error) {
	if !caller.IsPerson() || caller.Node != "" {
		return "", access.Denied("the pages open with a person's token, or from a login node")
	}
	ticket, err := a.Tokens.Ticket(ctx, caller, strings.TrimSpace(token), ticketLifetime)
	if err != nil {
		return "", a.Unavailable(err)
	}
	return ticket, nil
}

// SignInLink is the address at which a ticket is used.
func SignInLink(publicURL, ticket string) string {
	return strings.TrimSuffix(publicURL, "/") + "/signin?ticket=" + ticket
}

func (t tokenService) CreateSignInLink(ctx context.Context, r *connect.Request[v1.CreateSignInLinkRequest]) (*connect.Response[v1.CreateSignInLinkResponse], error) {
	_, token, _ := strings.Cut(r.Header().Get("Authorization"), " ")
	ticket, err := t.api.Ticket(ctx, access.CallerOf(ctx), token)
	if err != nil {
		return nil, err
	}
	return connect.NewResponse(&v1.CreateSignInLinkResponse{Url: SignInLink(t.api.service.Settings().Routing().Site.PublicURL, ticket)}), nil
}
