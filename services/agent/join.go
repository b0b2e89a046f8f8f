package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"connectrpc.com/connect"
	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

const (
	credentialFile    = "node.json"
	credentialVersion = 1
	joinTimeout       = 5 * time.Second
)

// credential is what a node saves when it joins, so that it can start while the server is away.
type credential struct {
	Version int    `json:"version"`
	Token   string `json:"token"`
	Cluster string `json:"cluster,omitempty"`
	Node    string `json:"node"`
	Login   bool   `json:"login,omitempty"`
	// From is the hash of the token that the node joined with. Another token means that it is to join again.
	From string `json:"from"`
}

// join returns the node's own credential. Only the first start must wait for the server.
func join(ctx context.Context, o *Options) (credential, error) {
	path, from := filepath.Join(o.DataDir, credentialFile), fmt.Sprintf("%x", sha256.Sum256([]byte(o.Token)))
	var saved credential
	if content, err := os.ReadFile(path); err == nil && json.Unmarshal(content, &saved) == nil &&
		saved.Version == credentialVersion && (o.Token == "" || saved.From == from) && cmp.Or(o.Node, saved.Node) == saved.Node {
		if _, err := ask(ctx, o, saved.Token); !refused(err) {
			return saved, nil
		}
	}
	if o.Token == "" {
		return credential{}, errors.New("the node has no credential: pass --token-file, with a token from 'jobwatch token create --join'")
	}
	joined, err := backoff.Retry(ctx, func() (credential, error) {
		joined, err := ask(ctx, o, o.Token)
		if refused(err) {
			return joined, backoff.Permanent(fmt.Errorf("the node could not join: %s", access.Reason(err)))
		}
		return joined, err
	}, backoff.WithMaxElapsedTime(0), backoff.WithBackOff(&backoff.ExponentialBackOff{
		InitialInterval: 250 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 1.5, MaxInterval: 15 * time.Second,
	}), backoff.WithNotify(func(err error, _ time.Duration) { o.Log.Warn("waiting to join", zap.Error(err)) }))
	if err != nil {
		return joined, err
	}
	if cmp.Or(o.Node, joined.Node) != joined.Node {
		return joined, fmt.Errorf("the token is that of node %s, not of %s", joined.Node, o.Node)
	}
	joined.From = from
	content, err := json.Marshal(joined)
	if err != nil {
		return joined, err
	}
	return joined, auth.WriteSecret(path, content)
}

func ask(ctx context.Context, o *Options, token string) (credential, error) {
	transport, err := apiclient.NewTransport(o.Server, token, o.TLS)
	if err != nil {
		return credential{}, connect.NewError(connect.CodeInvalidArgument, err)
	}
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	request := connect.NewRequest(&v1.JoinRequest{Cluster: o.Cluster, Node: o.Host(o.Node).Node})
	response, err := apiclient.New(transport).Join(ctx, request)
	if err != nil {
		return credential{}, err
	}
	return credential{
		Version: credentialVersion, Token: cmp.Or(response.Msg.Secret, token),
		Cluster: response.Msg.Cluster, Node: response.Msg.Node, Login: response.Msg.Login,
	}, nil
}

// refused reports whether the server answered and said no, as opposed to being unreachable.
func refused(err error) bool {
	refusals := []connect.Code{connect.CodeUnauthenticated, connect.CodePermissionDenied, connect.CodeInvalidArgument, connect.CodeNotFound}
	return slices.Contains(refusals, connect.CodeOf(err))
}
