package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func (a *app) open() *cobra.Command {
	return online(&cobra.Command{
		Use:   "open",
		Short: "Print a one-time link that signs a browser in to the pages",
		Long: `Print a link that signs one browser in to the pages, with your own rights.
It works once, within an hour. On a login node it needs no token.`,
		Args: cobra.NoArgs,
	}, func(ctx context.Context, c *connection, _ []string) error {
		response, err := call(ctx, c.CreateSignInLink, &v1.CreateSignInLinkRequest{})
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(a.stdout, event.Printable(response.Url))
		return err
	})
}
