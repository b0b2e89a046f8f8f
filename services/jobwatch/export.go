package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strings"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/replay/recording"
)

func (a *app) export() *cobra.Command {
	out := output{sort: "a recording", example: "jobwatch export INCIDENT -o incident.jwr", earlier: recording.Format().Recognise, mode: 0o600}
	var anonymous bool
	var part selection
	cmd := online(&cobra.Command{
		Use:   "export INCIDENT -o FILE",
		Short: "Save an incident's recording, which replay reads",
		Long: `Save an incident's recording: its events, who owned what, and the settings in force.
An open incident gives what there is so far. A user's export holds nothing of another account.

With --job, or for an operator --from, it saves what the server's buffer still holds of that.`,
		Example: `  jobwatch export 7f3a9c21 -o hot-gpu.jwr
  jobwatch export 7f3a9c21 -o to-share.jwr --anonymous
  jobwatch export --job 4242 -o 4242.jwr`,
		Args: needs("one incident's id", 0, 1),
	}, func(ctx context.Context, c *connection, ids []string) error {
		part.incident = cmp.Or(append(ids, "")...)
		if !part.given() {
			return usagef("export takes an incident's id, --job or --from")
		}
		if err := part.check(); err != nil {
			return err
		}
		file, err := part.fetch(ctx, c, anonymous)
		if err != nil {
			return err
		}
		if r, err := recording.Open(bytes.NewReader(file)); err == nil {
			a.sayOmitted(out.path, r.Header)
		}
		if out.path == "-" {
			return content(file)(untouched(a.stdout))
		}
		return out.write(content(file))
	})
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if out.inputs = a.filesOf(cmd); out.path == "-" {
			return nil
		}
		return out.check()
	}
	cmd.Flags().StringVarP(&out.path, "output", "o", "", "the `FILE` to write, or - for standard output")
	_ = cmd.MarkFlagRequired("output") // The flag exists.
	cmd.Flags().BoolVar(&anonymous, "anonymous", false, "replace names, and drop addresses, paths and free text")
	part.flags(cmd)
	return cmd
}

// selection is a part of the past: an incident, a job or a time range.
type selection struct {
	incident, job string
	timeRange
}

func (s *selection) flags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&s.job, "job", "", "take one `JOB`, with the nodes that it held")
	s.timeRange.flags(cmd)
}

func (s *selection) given() bool { return s.incident != "" || s.job != "" || s.timeRange.given() }

func (s *selection) check() error {
	if s.incident != "" && s.job != "" {
		return usagef("name an incident or a job, not both")
	}
	return s.timeRange.check()
}

// fetch has no time limit of its own: the server has one.
func (s *selection) fetch(ctx context.Context, c *connection, anonymous bool) ([]byte, error) {
	response, err := c.Export(ctx, connect.NewRequest(&v1.ExportRequest{
		Cluster: c.cluster, Incident: s.incident, Job: s.job, From: access.Timestamp(s.from.Time), To: access.Timestamp(s.to.Time), Anonymous: anonymous,
	}))
	if err != nil {
		return nil, err
	}
	return response.Msg.Recording, nil
}

func (a *app) sayOmitted(name string, h recording.Header) {
	if len(h.Omitted) > 0 {
		fmt.Fprintln(a.stderr, "jobwatch:", event.Printable(name+" leaves out "+strings.Join(h.Omitted, "; ")))
	}
}
