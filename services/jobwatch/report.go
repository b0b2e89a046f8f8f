package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/replay/report"
)

func (a *app) report() *cobra.Command {
	var asJSON, asCSV bool
	var during period
	cmd := online(&cobra.Command{
		Use:   "report [FILE]",
		Short: "Sum incidents and GPU-hours lost by account, kind and node",
		Long: `Sum the incidents of warning and above that you may see, the false alarms among them, and the
GPU-hours lost, by account, kind and node. An incident counts in the period in which it opened.

With a FILE (- is standard input), it sums the incident lines in that instead of a server's.`,
		Example: `  jobwatch report --from 30d
  jobwatch report --from 2026-03-01 --to 2026-04-01 --csv
  jobwatch replay events.jsonl --json | jobwatch report -`,
		Args: needs("at most one file of incident lines", 0, 1),
	}, func(ctx context.Context, c *connection, paths []string) error {
		if err := during.check(); err != nil {
			return err
		}
		incidents, err := a.incidentsToSum(ctx, c, paths)
		if err != nil {
			return err
		}
		sums := report.Sum(incidents, during.from.Time, during.to.Time)
		switch cells := sums.Cells(); {
		case asJSON:
			return json.NewEncoder(a.stdout).Encode(sums)
		case asCSV:
			return sums.WriteCSV(a.stdout)
		default:
			cells[0] = []string{"BY", "NAME", "INCIDENTS", "FALSE ALARMS", "GPU-HOURS LOST"}
			return writeTable(a.stdout, cells)
		}
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	cmd.Flags().BoolVar(&asCSV, "csv", false, "print CSV")
	cmd.MarkFlagsMutuallyExclusive("json", "csv")
	during.flags(cmd)
	return cmd
}

func (a *app) incidentsToSum(ctx context.Context, c *connection, paths []string) ([]incident.Incident, error) {
	if len(paths) == 0 {
		response, err := call(ctx, c.ListIncidents, &v1.ListIncidentsRequest{Cluster: c.cluster})
		var lines strings.Builder
		for _, incident := range response.GetIncidents() {
			fmt.Fprintln(&lines, incident.Line)
		}
		if err != nil {
			return nil, err
		}
		return a.readIncidents(strings.NewReader(lines.String()), c.to)
	}
	if paths[0] == "-" {
		return a.readIncidents(a.stdin, "stdin")
	}
	f, err := os.Open(paths[0])
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return a.readIncidents(f, paths[0])
}

// readIncidents names each line that is no incident, and fails only when none is.
func (a *app) readIncidents(r io.Reader, name string) (incidents []incident.Incident, err error) {
	file, problems := ingest.File{Name: name}, &fileSink{stderr: a.stderr}
	err = ingest.Lines(ingest.Decode(r), file, problems, func(number int, line []byte) {
		var incident incident.Incident
		if json.Unmarshal(line, &incident) == nil && incident.ID != "" && incident.Cause.Kind != "" {
			incident.Findings, incident.Recipients = nil, nil
			incidents = append(incidents, incident)
		} else if len(bytes.TrimSpace(line)) > 0 {
			problems.Problem(file.Errorf(number, "not an incident line, such as incidents --json and replay --json print"))
		}
	})
	problems.close(name)
	if err == nil && len(incidents) == 0 && problems.problems > 0 {
		err = &exitError{status: exitFailed}
	}
	return incidents, err
}
