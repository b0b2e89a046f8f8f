package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/alerting"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/replay"
	"github.com/jobwatch-hpc/jobwatch/services/settings"
)

func (a *app) replay() *cobra.Command {
	var asJSON bool
	var compare string
	cmd := &cobra.Command{
		Use:   "replay FILE...",
		Short: "Run files through detection and routing, and send nothing",
		Long: `Run files of any supported format, merged by time, through the same detectors and routing
as the service. Logs with one stem (a.out, a.err) are one job. The end of a file is no evidence
of anything. Nothing is sent.

The exit status is 0 whatever is found, and 1 when a file cannot be read.`,
		Example: `  jobwatch replay slurm-4242.out slurm-4242.err
  jobwatch replay events.jsonl --json
  jobwatch replay events.jsonl --compare stricter.yaml`,
		Args: needs("one or more files", 1, -1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			players := []*replay.Player{newPlayer(a.settings)}
			if compare != "" {
				other, err := settings.Load(compare)
				if err != nil {
					return &exitError{exitUsage, err}
				}
				players = append(players, newPlayer(other))
			}
			failed := a.playFiles(cmd.Context(), paths, players)
			incidents := players[0].Finish()
			if compare != "" {
				return cmp.Or(a.writeChanges(replay.Compare(incidents, players[1].Finish()), asJSON), failed)
			}
			if failed != nil && len(incidents) == 0 {
				return failed
			}
			return cmp.Or(a.writeIncidents(incidents, asJSON), failed)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print incident lines")
	cmd.Flags().StringVar(&compare, "compare", "", "show the incidents gained, lost, earlier and later under the settings in `FILE`")
	return cmd
}

// newPlayer links runbooks as a server with these settings would.
func newPlayer(s settings.Settings) *replay.Player {
	s.PublicURL = cmp.Or(s.PublicURL, "http://"+s.Server.Listen)
	return replay.NewPlayer(engine.New(s.Engine()))
}

func (a *app) playFiles(ctx context.Context, paths []string, players []*replay.Player) error {
	var inputs []replay.Input
	for _, path := range paths {
		inputs = append(inputs, func(_ context.Context, sink ingest.Sink) error {
			_, err := a.readFile(path, sink)
			return err
		})
	}
	problems := &fileSink{stderr: a.stderr}
	played, shown := 0, time.Now()
	failures := replay.Merge(ctx, inputs, func(e event.Event) {
		for _, player := range players {
			player.Play(e)
		}
		if played++; played%4096 == 0 && time.Since(shown) > 2*time.Second {
			shown = time.Now()
			fmt.Fprintf(a.stderr, "jobwatch: %d events replayed, up to %s\n", played, stamp(e.Time))
		}
	}, problems.Problem)
	problems.close("replay")

	var failed error
	for _, err := range failures {
		if err != nil {
			fmt.Fprintln(a.stderr, "jobwatch:", printable(err.Error()))
			failed = &exitError{status: exitFailed}
		}
	}
	if played == 0 && problems.problems > 0 {
		failed = &exitError{status: exitFailed}
	}
	return failed
}

func (a *app) writeIncidents(incidents []alerting.Incident, asJSON bool) error {
	if asJSON {
		return writeJSONLines(a, incidents)
	}
	return replay.WriteTimeline(a.stdout, incidents)
}

func (a *app) writeChanges(changes []replay.Change, asJSON bool) error {
	if asJSON {
		return writeJSONLines(a, changes)
	}
	return replay.WriteChanges(a.stdout, changes)
}

func writeJSONLines[T any](a *app, items []T) error {
	encoder := json.NewEncoder(a.stdout)
	for _, item := range items {
		if err := encoder.Encode(item); err != nil {
			return err
		}
	}
	return nil
}
