package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/jobwatch-hpc/jobwatch/internal/words"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func (a *app) silence() *cobra.Command {
	var request v1.CreateSilenceRequest
	var jobs, nodes, incidents []string
	from := moment{ahead: true}
	length := days(2 * time.Hour)
	cmd := online(&cobra.Command{
		Use:   "silence",
		Short: "Mute a job, node, kind or incident for a time",
		Long: `Mute the messages that match all that you name, and hold their actions. Incidents are still recorded.
A user names one of their jobs or incidents. That mutes all who hear of those jobs but the operators, unless --only-me is given.`,
		Example: `  jobwatch silence --job 4242 --kind loss_spike --for 8h
  jobwatch silence --node n07 --for 2d --note "waiting for a fan"
  jobwatch silence --node 'gpu[03-04]' --from 2026-03-02T08:00 --for 4h
  jobwatch silence list
  jobwatch silence end k3v7q2m4xa`,
		Args: cobra.MatchAll(cobra.NoArgs, func(*cobra.Command, []string) error {
			if len(jobs) > 1 || len(incidents) > 1 {
				return errors.New("a silence takes one --job and one --incident: make one for each")
			}
			return nil
		}),
	}, func(ctx context.Context, c *connection, _ []string) error {
		request.Job, request.Node, request.Incident = strings.Join(jobs, ""), strings.Join(nodes, ","), strings.Join(incidents, "")
		request.Cluster, request.Duration = c.cluster, durationpb.New(time.Duration(length))
		if !from.IsZero() {
			request.From = timestamppb.New(from.Time)
		}
		response, err := call(ctx, c.CreateSilence, &request)
		if err != nil {
			return err
		}
		if unknown := response.UnknownNodes; len(unknown) > 0 {
			fmt.Fprintf(a.stderr, "Warning: no known node fits %s%s.\n", unknown[0], words.If(len(unknown) > 1, ", or %d more of those named", len(unknown)-1))
		}
		return a.listSilences(response.Silences)
	})
	cmd.Flags().StringArrayVar(&jobs, "job", nil, "the `JOB` to mute")
	cmd.Flags().StringArrayVar(&nodes, "node", nil, "the `NODES` to mute: a name, a list, a host list or a shell pattern (repeatable)")
	cmd.Flags().Var(&from, "from", "when it starts: a date and time, or how long from now, such as 2h (default now)")
	cmd.Flags().StringArrayVar(&incidents, "incident", nil, "the `INCIDENT` to mute")
	cmd.Flags().StringSliceVar(&request.Kinds, "kind", nil, "a `KIND` to mute (repeatable)")
	cmd.Flags().Var(&length, "for", "how long, such as 30m, 4h or 7d")
	cmd.Flags().StringVar(&request.Note, "note", "", "`TEXT` that says why")
	cmd.Flags().BoolVar(&request.Personal, "only-me", false, "mute only your own addresses, and hold no action")
	cmd.MarkFlagsOneRequired("job", "node", "incident", "kind")
	cmd.AddCommand(a.silenceList(), a.silenceEnd())
	return cmd
}

func (a *app) silenceList() *cobra.Command {
	return online(&cobra.Command{Use: "list", Short: "List the silences in force or planned", Args: cobra.NoArgs},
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
	rows := [][]string{{"ID", "UNTIL", "JOB", "NODE", "INCIDENT", "KINDS", "MUTES", "BY", "NOTE"}}
	for _, s := range silences {
		note := s.Note
		if s.From.AsTime().After(time.Now()) {
			note = strings.TrimSpace("(starts " + stampOf(s.From) + ") " + note)
		}
		rows = append(rows, []string{s.Id, stampOf(s.Until), cmp.Or(s.JobAlias, s.Job), s.Node, s.Incident, strings.Join(s.Kinds, ","), mutedBy(s), s.By, note})
	}
	return a.list(rows, "No silences.")
}

// mutedBy says whom a silence mutes.
func mutedBy(s *v1.Silence) string {
	switch {
	case s.Recipient != nil:
		return s.Recipient.To + " alone"
	case s.Personal:
		return s.By + " alone"
	case s.Operator && s.Job == "":
		return "everybody"
	}
	return "the job's people"
}
