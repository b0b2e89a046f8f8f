package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func (a *app) ack() *cobra.Command {
	var note string
	var falseAlarm bool
	cmd := online(&cobra.Command{
		Use:   "ack INCIDENT",
		Short: "Take an incident, which stops its reminders and escalation",
		Example: `  jobwatch ack 7f3a9c21 --note "replacing the fan"
  jobwatch ack 7f3a9c21 --false-alarm --note "a planned pause"`,
		Args: needs("one incident's id", 1, 1),
	}, func(ctx context.Context, c *connection, ids []string) error {
		if _, err := call(ctx, c.Acknowledge, &v1.AcknowledgeRequest{Cluster: c.cluster, Id: ids[0], Note: note}); err != nil {
			return err
		}
		fmt.Fprintf(a.stdout, "Incident %s is acknowledged.\n", ids[0])
		if !falseAlarm {
			return nil
		}
		if _, err := call(ctx, c.MarkFalseAlarm, &v1.MarkFalseAlarmRequest{Cluster: c.cluster, Id: ids[0], Note: note}); err != nil {
			return err
		}
		fmt.Fprintln(a.stdout, "It is marked as a false alarm.")
		return nil
	})
	cmd.Flags().StringVar(&note, "note", "", "`TEXT` for the others who were told")
	cmd.Flags().BoolVar(&falseAlarm, "false-alarm", false, "also record that it was no fault")
	return cmd
}
