package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func (a *app) repaired() *cobra.Command {
	var note string
	cmd := online(&cobra.Command{
		Use:     "repaired NODE",
		Short:   "End a node's standing faults, as an operator",
		Example: `  jobwatch repaired n07 --note "reseated GPU 3"`,
		Args:    needs("one node's name", 1, 1),
	}, func(ctx context.Context, c *connection, nodes []string) error {
		ended, err := call(ctx, c.MarkRepaired, &v1.MarkRepairedRequest{Cluster: c.cluster, Node: nodes[0], Note: note})
		if err != nil {
			return err
		}
		fmt.Fprintf(a.stdout, "Node %s is marked repaired, which ends:\n", nodes[0])
		for _, f := range ended.Findings {
			fmt.Fprintf(a.stdout, "  %s\n", f.Headline)
		}
		fmt.Fprintln(a.stdout, "A fault that the node still reports will open again.")
		return nil
	})
	cmd.Flags().StringVar(&note, "note", "", "`TEXT` that says what was done, for all who were told")
	return cmd
}
