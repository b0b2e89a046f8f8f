package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/cenkalti/backoff/v5"
	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/internal/app/period"
	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	defaultListen  = "127.0.0.1:8420"
	defaultDataDir = "jobwatch-data"
	requestTimeout = time.Minute
)

// remote is how a command reaches a server.
type remote struct {
	server, tokenFile, caFile, cluster string
}

func (r *remote) flags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&r.server, "server", "", "the server's `URL` (default $JOBWATCH_SERVER, or http://"+defaultListen+")")
	flags.StringVar(&r.tokenFile, "token-file", "", "`FILE` that holds a token (default $JOBWATCH_TOKEN; a login node needs none)")
	flags.StringVar(&r.caFile, "ca-file", "", "PEM `FILE` of the authorities to trust (default $JOBWATCH_CA_FILE, or the system's)")
	flags.StringVar(&r.cluster, "cluster", "", "the cluster's `NAME`, where a server has several")
}

func (r *remote) address() string { return cmp.Or(r.server, os.Getenv("JOBWATCH_SERVER")) }

func (r *remote) trust() bus.TLS {
	return bus.TLS{CAFile: cmp.Or(r.caFile, os.Getenv("JOBWATCH_CA_FILE"))}
}

func (r *remote) token() (string, error) {
	if r.tokenFile == "" {
		return strings.TrimSpace(os.Getenv("JOBWATCH_TOKEN")), nil
	}
	token, err := auth.ReadSecret(r.tokenFile)
	if err != nil {
		return "", usagef("--token-file: %w", err)
	}
	return token, nil
}

// connection is a client, with what its command needs to know.
type connection struct {
	*apiclient.Client
	// to is the server's address, or the socket's path.
	to, cluster string
}

// connect prefers what the user has named, then this host's socket, then a server started in this folder.
func (r *remote) connect() (*connection, error) {
	token, err := r.token()
	if err != nil {
		return nil, err
	}
	if token == "" && r.server == "" {
		if path := cmp.Or(os.Getenv(socket.PathVar), socket.DefaultPath); exists(path) {
			return &connection{apiclient.New(socket.Transport(path)), path, r.cluster}, nil
		}
	}
	if token == "" && r.address() == "" {
		token, _ = auth.ReadSecret(filepath.Join(defaultDataDir, auth.AdminFile)) // Without it, the server asks for a token.
	}
	config, err := r.trust().Config()
	if err != nil {
		return nil, usagef("%w", err)
	}
	server := cmp.Or(r.address(), "http://"+defaultListen)
	transport, err := apiclient.NewTransport(server, token, config)
	if err != nil {
		return nil, usagef("%w", err)
	}
	return &connection{apiclient.New(transport), server, r.cluster}, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// online makes cmd a command that talks to a server.
func online(cmd *cobra.Command, run func(ctx context.Context, c *connection, args []string) error) *cobra.Command {
	var r remote
	r.flags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := r.connect()
		if err != nil {
			return err
		}
		return c.explain(run(cmd.Context(), c, args))
	}
	return cmd
}

// explain puts an error of the API in a person's words.
func (c *connection) explain(err error) error {
	coded, ok := errors.AsType[*connect.Error](err)
	if !ok {
		return err
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("%s: %s: name the server's tls.crt with --ca-file", c.to, event.Printable(coded.Message()))
	}
	if !connect.IsWireError(err) {
		return fmt.Errorf("no answer from %s: %s", c.to, event.Printable(coded.Message()))
	}
	if coded.Code() == connect.CodeInvalidArgument {
		return usagef("%s", event.Printable(coded.Message()))
	}
	return errors.New(event.Printable(coded.Message()))
}

// longestRetry is how many seconds a command waits for room in a budget.
const longestRetry = 5

// call makes one request. It waits out a rate limit, which refuses a request before any of it is done.
func call[Request, Response any](
	ctx context.Context, method func(context.Context, *connect.Request[Request]) (*connect.Response[Response], error), request *Request,
) (*Response, error) {
	return backoff.Retry(ctx, func() (*Response, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		response, err := method(ctx, connect.NewRequest(request))
		if err == nil {
			return response.Msg, nil
		}
		if coded, ok := errors.AsType[*connect.Error](err); ok {
			if seconds, _ := strconv.Atoi(coded.Meta().Get("Retry-After")); seconds > 0 && seconds <= longestRetry {
				return nil, err
			}
		}
		return nil, backoff.Permanent(err)
	}, backoff.WithMaxElapsedTime(requestTimeout))
}

// days is a flag's length of time, which may also be given in days, as in 7d.
type days time.Duration

func (d *days) Set(text string) error {
	length, err := period.Length(text)
	*d = days(length)
	return err
}

func (d *days) Type() string { return "TIME" }

func (d *days) String() string {
	if *d == 0 {
		return ""
	}
	return time.Duration(*d).String()
}
