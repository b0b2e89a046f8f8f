package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func (a *app) stacks() *cobra.Command {
	var asJSON bool
	cmd := online(&cobra.Command{
		Use:   "stacks JOB",
		Short: "Show where each rank of a running job is now",
		Long: `Ask a running job's nodes where each of its ranks is, which takes a few seconds and pauses nothing.
Ranks in one place are shown together, and the odd one first. A rank's stack needs py-spy on its node:
without that, you get what the kernel shows.

The exit status is 1 if no rank was found.`,
		Example: `  jobwatch stacks 4242
  jobwatch stacks "$JOBWATCH_JOB" --json    # inside jobwatch run`,
		Args: needs("a job's id", 1, 1),
	}, func(ctx context.Context, c *connection, args []string) error {
		response, err := call(ctx, c.Stacks, &v1.StacksRequest{Cluster: c.cluster, Job: args[0]})
		if connect.CodeOf(err) == connect.CodeUnimplemented {
			return errors.New("the server is too old to take stacks")
		} else if err != nil {
			return err
		}
		var report stacks.Report
		if err := json.Unmarshal([]byte(response.Line), &report); err != nil {
			return err
		}
		text := response.Line + "\n"
		if !asJSON {
			text = stacksText(report)
		}
		if _, err = io.WriteString(a.stdout, text); err == nil && len(report.Stacks) == 0 {
			err = fmt.Errorf("no rank of job %s was found", event.Printable(report.Job))
		}
		return err
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

func stacksText(r stacks.Report) string {
	var paragraphs []string
	for _, p := range []string{words.If(r.Summary != "", "Job %s: %s.", r.Job, r.Summary), stacks.Text(r.Stacks), strings.Join(r.Notes(), "\n")} {
		if p != "" {
			paragraphs = append(paragraphs, p+"\n")
		}
	}
	var text strings.Builder
	for line := range strings.Lines(strings.Join(paragraphs, "\n")) {
		fmt.Fprintln(&text, event.Printable(strings.TrimSuffix(line, "\n")))
	}
	return text.String()
}
