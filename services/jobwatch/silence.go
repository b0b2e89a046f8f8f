package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func (a *app) silence() *cobra.Command {
	var request v1.CreateSilenceRequest
	length := days(2 * time.Hour)
	cmd := online(&cobra.Command{
		Use:   "silence",
		Short: "Mute a job, node, kind or incident for a time",
		Long: `Mute the messages that match all that you name. Incidents are still recorded.
A user names one of their jobs or incidents, and never mutes the operators.`,
		Example: `  jobwatch silence --job 4242 --kind loss_spike --for 8h
  jobwatch silence --node n07 --for 2d --note "waiting for a fan"
  jobwatch silence list
  jobwatch silence end k3v7q2m4xa`,
		Args: cobra.NoArgs,
	}, func(ctx context.Context, c *connection, _ []string) error {
		request.Cluster, request.Duration = c.cluster, durationpb.New(time.Duration(length))
		response, err := call(ctx, c.CreateSilence, &request)
		if err != nil {
			return err
		}
		return a.listSilences(response.Silences)
	})
	cmd.Flags().StringVar(&request.Job, "job", "", "the `JOB` to mute")
	cmd.Flags().StringVar(&request.Node, "node", "", "the `NODE` to mute")
	cmd.Flags().StringVar(&request.Incident, "incident", "", "the `INCIDENT` to mute")
	cmd.Flags().StringSliceVar(&request.Kinds, "kind", nil, "a `KIND` to mute (repeatable)")
	cmd.Flags().Var(&length, "for", "how long, such as 30m, 4h or 7d")
	cmd.Flags().StringVar(&request.Note, "note", "", "`TEXT` that says why")
	cmd.MarkFlagsOneRequired("job", "node", "incident", "kind")
	cmd.AddCommand(a.silenceList(), a.silenceEnd())
	return cmd
}

func (a *app) silenceList() *cobra.Command {
	return online(&cobra.Command{Use: "list", Short: "List the silences in force", Args: cobra.NoArgs},
		func(ctx context.Context, c *connection, _ []string) error {
			response, err := call(ctx, c.ListSilences, &v1.ListSilencesRequest{Cluster: c.cluster})
			if err != nil {
				return err
			}
			return a.listSilences(response.Silences)
		})
}

func (a *app) silenceEnd() *cobra.Command {
	return online(&cobra.Command{Use: "end SILENCE", Short: "End a silence early", Args: needs("one silence's id", 1, 1)},
		func(ctx context.Context, c *connection, ids []string) error {
			if _, err := call(ctx, c.EndSilence, &v1.EndSilenceRequest{Cluster: c.cluster, Id: ids[0]}); err != nil {
				return err
			}
			fmt.Fprintf(a.stdout, "Silence %s has ended.\n", ids[0])
			return nil
		})
}

func (a *app) listSilences(silences []*v1.Silence) error {
	rows := [][]string{{"ID", "UNTIL", "JOB", "NODE", "INCIDENT", "KINDS", "BY", "NOTE"}}
	for _, s := range silences {
		rows = append(rows, []string{s.Id, stampOf(s.Until), s.Job, s.Node, s.Incident, strings.Join(s.Kinds, ","), s.By, s.Note})
	}
	return a.list(rows, "No silences.")
}
