package main

import (
	"context"
	"fmt"
	"slices"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func (a *app) subscribe() *cobra.Command {
	var to recipientFlags
	var request v1.SubscribeRequest
	cmd := online(&cobra.Command{
		Use:   "subscribe JOB",
		Short: "Add a recipient to a job",
		Long: `Add recipients to a job of your own accounts, in all its attempts. Its owner is told of faults without this.
An array's own id stands for all its tasks.
With --finished they are also told when it ends. --finished alone asks that for its owner.`,
		Example: `  jobwatch subscribe 4242 --email me@example.org
  jobwatch subscribe 4242 --slack '#my-runs' --severity critical
  jobwatch subscribe 4242 --finished`,
		Args: needs("one job's id", 1, 1),
	}, func(ctx context.Context, c *connection, jobs []string) error {
		request.Cluster, request.Job, request.Recipients = c.cluster, jobs[0], to.list()
		if _, err := call(ctx, c.Subscribe, &request); err != nil {
			return err
		}
		for _, r := range request.Recipients {
			fmt.Fprintf(a.stdout, "%s is subscribed to job %s.\n", r.To, request.Job)
		}
		return a.sayProspects(ctx, c, &request)
	})
	to.flags(cmd)
	cmd.Flags().BoolVar(&request.Finished, "finished", false, "also hear when the job ends, however it ends")
	cmd.MarkFlagsOneRequired("email", "slack", "finished")
	cmd.Flags().StringVar(&request.Severity, "severity", "", "the least `LEVEL` to hear of: info, warning (the default) or critical")
	cmd.Flags().StringSliceVar(&request.Kinds, "kind", nil, "hear only of this `KIND` (repeatable)")
	return cmd
}

// sayProspects says what would keep messages from the new subscribers, and where the notice of the job's end will go.
func (a *app) sayProspects(ctx context.Context, c *connection, request *v1.SubscribeRequest) error {
	routing, err := call(ctx, c.Route, &v1.RouteRequest{Cluster: c.cluster, Job: request.Job})
	if connect.CodeOf(err) == connect.CodeNotFound {
		return nil // An operator may subscribe to a job that is not yet known.
	} else if err != nil {
		return err
	}
	var theirs []*v1.Route
	var told, held []string
	for _, r := range routing.Routes {
		to := r.Recipient
		if names(request.Recipients, r) || request.Finished && r.Finished {
			theirs = append(theirs, r)
		}
		if r.FinishedHeld && !slices.Contains(held, to.To) {
			held = append(held, to.To)
		} else if r.Finished && !r.FinishedHeld && !slices.Contains(told, to.To) {
			told = append(told, to.To)
		}
	}
	if routing.Shadow {
		fmt.Fprintln(a.stderr, shadowNote)
	}
	a.sayNotes(theirs)
	switch {
	case !request.Finished:
	case len(told) > 0:
		fmt.Fprintf(a.stdout, "When job %s finishes, a notice goes to %s.\n", request.Job, words.Few(told))
	case len(held) > 0:
		fmt.Fprintf(a.stdout, "When job %s finishes, a notice is due to %s, but as things stand it would not arrive.\n", request.Job, words.Few(held))
	default:
		return fmt.Errorf("the owner of job %s has no address: give --email or --slack", request.Job)
	}
	return nil
}

// names reports whether a route leads to one of some recipients.
func names(recipients []*v1.Recipient, r *v1.Route) bool {
	to := recipient.Recipient{Channel: r.Recipient.GetChannel(), To: r.Recipient.GetTo()}
	return slices.ContainsFunc(recipients, func(other *v1.Recipient) bool {
		return to.Same(recipient.Recipient{Channel: other.Channel, To: other.To})
	})
}

func (a *app) unsubscribe() *cobra.Command {
	var to recipientFlags
	var finished bool
	cmd := online(&cobra.Command{
		Use:     "unsubscribe JOB",
		Short:   "Remove a recipient from a job",
		Example: "  jobwatch unsubscribe 4242 --email me@example.org",
		Args:    needs("one job's id", 1, 1),
	}, func(ctx context.Context, c *connection, jobs []string) error {
		if _, err := call(ctx, c.Unsubscribe, &v1.UnsubscribeRequest{Cluster: c.cluster, Job: jobs[0], Recipients: to.list(), Finished: finished}); err != nil {
			return err
		}
		for _, r := range to.list() {
			fmt.Fprintf(a.stdout, "%s is not subscribed to job %s.\n", r.To, jobs[0])
		}
		if finished {
			fmt.Fprintf(a.stdout, "The owner is not subscribed to the end of job %s.\n", jobs[0])
		}
		// What is left is only a courtesy, and an operator may name a job that is not known.
		routing, _ := call(ctx, c.Route, &v1.RouteRequest{Cluster: c.cluster, Job: jobs[0]})
		for _, r := range routing.GetRoutes() {
			if names(to.list(), r) {
				fmt.Fprintf(a.stderr, "%s is still a recipient (%s).\n", r.Recipient.GetTo(), r.Why)
			}
		}
		return nil
	})
	to.flags(cmd)
	cmd.Flags().BoolVar(&finished, "finished", false, "take back what subscribe --finished asked for the owner")
	cmd.MarkFlagsOneRequired("email", "slack", "finished")
	return cmd
}

type recipientFlags struct{ email, slack []string }

func (f *recipientFlags) flags(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&f.email, "email", nil, "a mail `ADDRESS` (repeatable)")
	cmd.Flags().StringSliceVar(&f.slack, "slack", nil, "a Slack `CHANNEL` (repeatable)")
}

func (f *recipientFlags) list() []*v1.Recipient {
	var list []*v1.Recipient
	for _, to := range f.email {
		list = append(list, &v1.Recipient{Channel: recipient.ChannelEmail, To: to})
	}
	for _, to := range f.slack {
		list = append(list, &v1.Recipient{Channel: recipient.ChannelSlack, To: to})
	}
	return list
}
