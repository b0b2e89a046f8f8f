package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/replay"
)

func (a *app) replay() *cobra.Command {
	var asJSON bool
	var compare, html string
	var from replayFlags
	cmd := &cobra.Command{
		Use:   "replay FILE... | INCIDENT",
		Short: "Run the past through detection and routing, and send nothing",
		Long: `Run files of any supported format, merged by time, through the same detectors and routing
as the service. Logs with one stem (a.out, a.err) are one job. The end of a file is no evidence
of anything. Nothing is sent.

An incident, a job or a time range comes from the server, from --influxdb, or from --prometheus.
A recording is replayed under its own settings, unless --config names others.

The exit status is 0 whatever is found, and 1 when an input cannot be read to its end.`,
		Example: `  jobwatch replay slurm-4242.out slurm-4242.err
  jobwatch replay hot-gpu.jwr --compare stricter.yaml
  jobwatch replay hot-gpu.jwr --html post-mortem.html
  jobwatch replay 7f3a9c21 --json
  jobwatch replay --job 4242 --influxdb --config jobwatch.yaml
  jobwatch replay sacct.json --prometheus http://prometheus:9090 --from 30d`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			other, err := settings.Load(compare)
			if err != nil {
				return &exitError{exitUsage, err}
			}
			m, err := a.gather(cmd.Context(), &from, paths)
			if err != nil {
				return err
			}
			own := m.under(a.settings)
			if m.recorded != nil && !cmd.Flags().Changed("config") {
				own = *m.recorded
			}
			players := []*replay.Player{replay.NewPlayer(engine.New(own))}
			if compare != "" {
				players = append(players, replay.NewPlayer(engine.New(m.under(other))))
			}
			page, err := a.newPostMortem(html)
			if err != nil {
				return err
			}
			failed := a.play(cmd.Context(), m, players, page.keep)
			incidents := m.finish(players[0])
			if m.incident != nil && len(m.inputs) == 1 && len(incidents) > 1 {
				fmt.Fprintf(a.stderr, "jobwatch: the recording is of incident %s, and may hold only part of the others' evidence\n", event.Printable(m.incident.ID))
			}
			if failed == nil || len(incidents) > 0 {
				failed = cmp.Or(page.write(incidents), failed)
			}
			if compare != "" {
				return cmp.Or(writeItems(a.stdout, replay.Compare(incidents, m.finish(players[1])), asJSON, replay.WriteChanges), failed)
			}
			if failed != nil && len(incidents) == 0 {
				return failed
			}
			return cmp.Or(writeItems(a.stdout, incidents, asJSON, replay.WriteTimeline), failed)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print incident lines")
	cmd.Flags().StringVar(&compare, "compare", "", "show the incidents gained, lost, earlier and later under the settings in `FILE`")
	cmd.Flags().StringVar(&html, "html", "", "also write the incidents' pages to `OUT`, as one self-contained file")
	from.flags(cmd)
	return cmd
}

func (a *app) play(ctx context.Context, m *replaySource, players []*replay.Player, also func(event.Event)) error {
	problems := &fileSink{stderr: a.stderr}
	played, shown := 0, time.Now()
	failures := replay.Merge(ctx, m.inputs, func(e event.Event) {
		also(e)
		for _, player := range players {
			player.Play(e)
		}
		played++
		if played%4096 == 0 && time.Since(shown) > 2*time.Second {
			shown = time.Now()
			fmt.Fprintf(a.stderr, "jobwatch: %d events replayed, up to %s\n", played, stamp(e.Time))
		}
	}, problems.Problem)
	problems.close("replay")
	for _, remark := range m.remarks {
		fmt.Fprintln(a.stderr, "jobwatch:", remark)
	}

	var failed error
	for _, err := range failures {
		if err != nil {
			fmt.Fprintln(a.stderr, "jobwatch:", event.Printable(err.Error()))
			failed = &exitError{status: exitFailed}
		}
	}
	if played == 0 && problems.problems > 0 {
		failed = &exitError{status: exitFailed}
	}
	return failed
}

// writeItems prints items as JSON lines, or else as text.
func writeItems[T any](out io.Writer, items []T, asJSON bool, asText func(io.Writer, []T) error) error {
	if !asJSON {
		return asText(out, items)
	}
	encoder := json.NewEncoder(out)
	for _, item := range items {
		if err := encoder.Encode(item); err != nil {
			return err
		}
	}
	return nil
}
