package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/replay/report"
)

func (a *app) report() *cobra.Command {
	var asJSON, asCSV bool
	var filter incidentFilter
	cmd := online(&cobra.Command{
		Use:   "report [FILE]",
		Short: "Sum incidents and GPU-hours lost by account, kind and node",
		Long: `Sum the incidents of warning and above that you may see, the false alarms among them, and the
GPU-hours lost, by account, kind and node. An incident counts in the period in which it opened.
With --account or --job it sums only their share. A time with no zone is in this host's.
Where jobwatch has acted, it adds the GPU-hours that this probably saved, and the method.

With a FILE (- is standard input), it sums the incident lines in that instead of a server's.`,
		Example: `  jobwatch report --from 30d
  jobwatch report --from 2026-03-01 --to 2026-04-01 --account vision --csv
  jobwatch replay events.jsonl --json | jobwatch report -`,
		Args: needs("at most one file of incident lines", 0, 1),
	}, func(ctx context.Context, c *connection, paths []string) error {
		if err := filter.check(); err != nil {
			return err
		}
		sums, err := a.sum(ctx, c, paths, &filter)
		if err != nil {
			return err
		}
		switch cells := sums.Cells(); {
		case asJSON:
			return json.NewEncoder(a.stdout).Encode(sums)
		case asCSV:
			return sums.WriteCSV(a.stdout)
		default:
			cells[0] = []string{"BY", "NAME", "INCIDENTS", "FALSE ALARMS", "GPU-HOURS LOST", "PROBABLY SAVED"}[:len(cells[0])]
			if err = writeTable(a.stdout, cells); err == nil && sums.SavedMethod != "" {
				_, err = fmt.Fprintln(a.stdout, "\nHow the GPU-hours saved are estimated:", sums.SavedMethod)
			}
			return err
		}
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	cmd.Flags().BoolVar(&asCSV, "csv", false, "print CSV")
	cmd.MarkFlagsMutuallyExclusive("json", "csv")
	filter.flags(cmd)
	return cmd
}

func (a *app) sum(ctx context.Context, c *connection, paths []string, f *incidentFilter) (report.Report, error) {
	if len(paths) > 0 {
		incidents, err := a.incidentsToSum(paths)
		return report.SumEach(slices.Values(incidents), f.from.Time, f.to.Time, f.whose()), err
	}
	whose := f.resolve(ctx, c)
	var err error
	sums := report.SumEach(func(yield func(incident.Incident) bool) {
		err = f.each(ctx, c, whose, &v1.ListIncidentsRequest{}, func(_ *v1.Incident, view *incident.Incident) error {
			yield(*view) // A sum never stops early.
			return nil
		})
	}, f.from.Time, f.to.Time, whose)
	return sums, err
}

func (a *app) incidentsToSum(paths []string) ([]incident.Incident, error) {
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
	// The line of a storm's incident is megabytes long.
	err = ingest.LinesUpTo(ingest.MaxDocumentBytes, ingest.Decode(r), file, problems, func(number int, line []byte) {
		var incident incident.Incident
		if json.Unmarshal(line, &incident) == nil && incident.ID != "" && incident.Cause.Kind != "" {
			incident.Recipients = nil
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
