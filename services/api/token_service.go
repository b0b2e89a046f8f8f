package api

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/internal/budget"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

const (
	personLifetime = 90 * 24 * time.Hour
	joinLifetime   = 24 * time.Hour
	// maxOwnTokens bounds the live tokens of a user who issues their own.
	maxOwnTokens = 50
)

type tokenService struct{ api *API }

func (t tokenService) CreateToken(ctx context.Context, r *connect.Request[v1.CreateTokenRequest]) (*connect.Response[v1.CreateTokenResponse], error) {
	caller := access.CallerOf(ctx)
	holder := auth.Caller{
		Role: cmp.Or(auth.Role(r.Msg.Role), auth.RoleUser), User: r.Msg.User, Accounts: r.Msg.Accounts,
		Cluster: r.Msg.Cluster, Node: r.Msg.Node,
	}
	lifetime := r.Msg.Lifetime.AsDuration()
	if !caller.Operator() {
		if err := t.narrowToSelf(ctx, caller, &holder, lifetime); err != nil {
			return nil, err
		}
	}
	switch {
	case lifetime < 0:
		return nil, access.Invalid("a token's lifetime cannot be negative")
	case holder.IsPerson():
		lifetime = cmp.Or(lifetime, personLifetime)
	case holder.Role == auth.RoleJoin:
		lifetime = cmp.Or(lifetime, joinLifetime)
	}
	secret, token, err := t.issue(ctx, auth.Grant{Holder: holder, By: caller.User, Lifetime: lifetime})
	if err != nil {
		return nil, err
	}
	return connect.NewResponse(&v1.CreateTokenResponse{Secret: secret, Token: tokenMessage(token)}), nil
}

// narrowToSelf lets a user on a login node issue a token with no more than their own rights.
// The holder of a token cannot, or it could renew itself for ever.
func (t tokenService) narrowToSelf(ctx context.Context, caller auth.Caller, holder *auth.Caller, lifetime time.Duration) error {
	foreign := func(account string) bool { return !slices.Contains(caller.Accounts, account) }
	switch {
	case caller.Role != auth.RoleUser || caller.UID == nil || caller.Node != "":
		return access.Denied("only an operator may issue tokens, or a user on a login node their own")
	case holder.Role != auth.RoleUser || cmp.Or(holder.User, caller.User) != caller.User || slices.ContainsFunc(holder.Accounts, foreign):
		return access.Denied("a user may issue a token only for themselves and their own accounts")
	case lifetime > personLifetime:
		return access.Invalid("a user's own token lasts at most 90 days")
	}
	own, err := t.visible(ctx, caller)
	if err != nil {
		return err
	}
	own = slices.DeleteFunc(own, func(token auth.Token) bool { return token.Refusal(time.Now()) != nil })
	if len(own) >= maxOwnTokens {
		return access.Invalid("you have %d tokens already: revoke one", len(own))
	}
	if err := t.api.Spend(caller, budget.Secrets, 1); err != nil {
		return err
	}
	holder.User, holder.Cluster = caller.User, cmp.Or(caller.Cluster, holder.Cluster)
	if len(holder.Accounts) == 0 {
		holder.Accounts = caller.Accounts
	}
	return nil
}

func (t tokenService) issue(ctx context.Context, grant auth.Grant) (string, auth.Token, error) {
	if err := grant.Holder.Validate(); err != nil {
		return "", auth.Token{}, access.Invalid("%w", err)
	}
	if !grant.Holder.IsPerson() || grant.Holder.Cluster != "" {
		cluster, ok := t.api.cluster(grant.Holder.Cluster)
		if !ok {
			return "", auth.Token{}, access.Invalid("no cluster is named %q", grant.Holder.Cluster)
		}
		grant.Holder.Cluster = cluster.Name()
	}
	secret, token, err := t.api.Tokens.Issue(ctx, grant)
	if err != nil {
		return "", auth.Token{}, t.api.Unavailable(err)
	}
	t.api.service.Log.Info("token issued", zap.String("id", token.ID), zap.Stringer("to", grant.Holder), zap.String("by", grant.By))
	return secret, token, nil
}

func (t tokenService) visible(ctx context.Context, caller auth.Caller) ([]auth.Token, error) {
	if !caller.IsPerson() || caller.Node != "" {
		return nil, access.Denied("tokens are managed with a person's token, or on a login node")
	}
	tokens, err := t.api.Tokens.List(ctx)
	if err != nil {
		err = t.api.Unavailable(err)
	}
	return slices.DeleteFunc(tokens, func(token auth.Token) bool {
		return !caller.Operator() && (token.Role != auth.RoleUser || token.User != caller.User)
	}), err
}

func (t tokenService) ListTokens(ctx context.Context, _ *connect.Request[v1.ListTokensRequest]) (*connect.Response[v1.ListTokensResponse], error) {
	tokens, err := t.visible(ctx, access.CallerOf(ctx))
	if err != nil {
		return nil, err
	}
	response := &v1.ListTokensResponse{}
	for _, token := range tokens {
		response.Tokens = append(response.Tokens, tokenMessage(token))
	}
	return connect.NewResponse(response), nil
}

func (t tokenService) RevokeToken(ctx context.Context, r *connect.Request[v1.RevokeTokenRequest]) (*connect.Response[v1.RevokeTokenResponse], error) {
	caller := access.CallerOf(ctx)
	tokens, err := t.visible(ctx, caller) // A token that cannot be read keeps no other from being revoked.
	i := slices.IndexFunc(tokens, func(token auth.Token) bool { return token.ID == r.Msg.Id })
	if i < 0 {
		return nil, cmp.Or(err, access.Errorf(connect.CodeNotFound, "none of the tokens that you may see has that id"))
	}
	if err := t.api.Tokens.Revoke(ctx, tokens[i]); err != nil {
		return nil, t.api.Unavailable(err)
	}
	t.api.service.Log.Info("token revoked", zap.String("id", r.Msg.Id), zap.String("by", caller.User))
	return connect.NewResponse(&v1.RevokeTokenResponse{}), nil
}

func (t tokenService) Join(ctx context.Context, r *connect.Request[v1.JoinRequest]) (*connect.Response[v1.JoinResponse], error) {
	caller := access.CallerOf(ctx)
	if caller.IsNode() {
		return connect.NewResponse(&v1.JoinResponse{Cluster: caller.Cluster, Node: caller.Node, Login: caller.Role == auth.RoleLogin}), nil
	}
	if !caller.Operator() && caller.Role != auth.RoleJoin {
		return nil, access.Denied("a node joins with its own token, a join token or an operator's")
	}
	node := auth.Caller{Role: auth.RoleNode, Cluster: cmp.Or(caller.Cluster, r.Msg.Cluster), Node: r.Msg.Node}
	secret, token, err := t.issue(ctx, auth.Grant{Holder: node, By: cmp.Or(caller.User, "a join token"), Sole: true})
	if err != nil {
		return nil, err
	}
	return connect.NewResponse(&v1.JoinResponse{Secret: secret, Cluster: token.Cluster, Node: token.Node}), nil
}

func tokenMessage(t auth.Token) *v1.Token {
	return &v1.Token{
		Id: t.ID, Role: string(t.Role), User: t.User, Accounts: t.Accounts, Cluster: t.Cluster, Node: t.Node, By: t.By,
		Created: access.Timestamp(t.Created), Expires: access.Timestamp(t.Expires), Revoked: access.Timestamp(t.Revoked),
	}
}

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
	if err := a.Spend(caller, budget.Secrets, 1); err != nil {
		return "", err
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
