package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func (a *app) token() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Issue, list and revoke tokens",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return usagef("token takes create, list or revoke") },
	}
	cmd.AddCommand(a.tokenCreate(), a.tokenList(), a.tokenRevoke())
	return cmd
}

func (a *app) tokenCreate() *cobra.Command {
	var request v1.CreateTokenRequest
	var operator, login, join, prometheus bool
	var lifetime days
	cmd := online(&cobra.Command{
		Use:   "create",
		Short: "Issue a token, and print it alone on standard output",
		Long: `Issue a token, and print it alone on standard output. The server keeps only its hash.
An operator may issue any. On a login node, a user gets their own with no flags.`,
		Example: `  jobwatch token create --user u1001 --account vision
  jobwatch token create --user alice --operator
  jobwatch token create --join > join.token        # for any number of compute nodes
  jobwatch token create --node login1 --login`,
		Args: cobra.NoArgs,
	}, func(ctx context.Context, c *connection, _ []string) error {
		role := auth.RoleUser
		switch {
		case operator:
			role = auth.RoleOperator
		case join:
			role = auth.RoleJoin
		case prometheus:
			role = auth.RolePrometheus
		case login:
			role = auth.RoleLogin
		case request.Node != "":
			role = auth.RoleNode
		}
		request.Role, request.Cluster, request.Lifetime = string(role), c.cluster, durationpb.New(time.Duration(lifetime))
		response, err := call(ctx, c.CreateToken, &request)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(a.stdout, response.Secret)
		return err
	})
	flags := cmd.Flags()
	flags.StringVar(&request.User, "user", "", "the user's `NAME`, as the scheduler knows it")
	flags.StringSliceVar(&request.Accounts, "account", nil, "an account's `NAME` whose jobs the user may see (repeatable)")
	flags.BoolVar(&operator, "operator", false, "make the user an operator")
	flags.StringVar(&request.Node, "node", "", "the `NAME` of a node, for its agent")
	flags.BoolVar(&login, "login", false, "let the node vouch for any user")
	flags.BoolVar(&join, "join", false, "a token that each compute node trades for its own")
	flags.BoolVar(&prometheus, "prometheus", false, "a token for Prometheus's remote write, and nothing else")
	flags.Var(&lifetime, "expires", "its lifetime (default 90d for a person, 1d with --join, no end for a machine)")
	cmd.MarkFlagsMutuallyExclusive("operator", "login", "join", "prometheus")
	return cmd
}

func (a *app) tokenList() *cobra.Command {
	return online(&cobra.Command{Use: "list", Short: "List every token, or to a user their own", Args: cobra.NoArgs},
		func(ctx context.Context, c *connection, _ []string) error {
			response, err := call(ctx, c.ListTokens, &v1.ListTokensRequest{})
			if err != nil {
				return err
			}
			rows := [][]string{{"ID", "ROLE", "NAME", "ACCOUNTS", "BY", "CREATED", "EXPIRES", "REVOKED"}}
			for _, t := range response.Tokens {
				rows = append(rows, []string{
					t.Id, t.Role, t.User + t.Node, strings.Join(t.Accounts, ","), t.By,
					stampOf(t.Created), stampOf(t.Expires), stampOf(t.Revoked),
				})
			}
			return a.list(rows, "No tokens.")
		})
}

func (a *app) tokenRevoke() *cobra.Command {
	return online(&cobra.Command{Use: "revoke ID", Short: "End a token, by the id that list shows", Args: needs("one token's id", 1, 1)},
		func(ctx context.Context, c *connection, ids []string) error {
			if _, err := call(ctx, c.RevokeToken, &v1.RevokeTokenRequest{Id: ids[0]}); err != nil {
				return err
			}
			fmt.Fprintf(a.stdout, "Token %s is revoked.\n", ids[0])
			return nil
		})
}
