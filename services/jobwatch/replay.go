package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/replay"
)

func (a *app) replay() *cobra.Command {
	var asJSON, summarise bool
	var compare, html string
	var from replayFlags
	night := replay.DefaultNight()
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
  jobwatch replay sacct.txt --summary --zone Local
  jobwatch replay sacct.txt --summary --night 23-6 --config site.yaml --compare policy.yaml
  jobwatch replay 7f3a9c21 --json
  jobwatch replay --job 4242 --influxdb --config jobwatch.yaml
  jobwatch replay sacct.json --prometheus http://prometheus:9090 --from 30d`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if cmd.Flags().Changed("night") && !summarise {
				return usagef("--night is for --summary")
			}
			other, err := settings.Load(compare)
			if err != nil {
				return &exitError{exitUsage, err}
			}
			page, err := a.newPostMortem(cmd, html, &from, paths)
			if err != nil {
				return err
			}
			m, err := a.gather(cmd.Context(), &from, paths, page.files())
			if err != nil {
				return err
			}
			// A recording holds the answers about its people, so nobody is looked up for its settings.
			all := []engine.Settings{m.under(a.settings)}
			if m.recorded != nil && !cmd.Flags().Changed("config") {
				all[0] = *m.recorded
			} else {
				m.askers = append(m.askers, a.newAsker(a.settings))
			}
			if compare != "" {
				all, m.askers = append(all, m.under(other)), append(m.askers, a.newAsker(other))
			}
			var players []*replay.Player
			if night.Zone = a.zone; summarise {
				players = replay.Summarise(night, m.jobs, all...)
			} else {
				for _, s := range all {
					players = append(players, replay.NewPlayer(engine.New(s)))
				}
			}
			var unmatched []*replay.Unmatched
			if summarise || compare != "" {
				a.sayIdle(a.settings)
				a.sayIdle(other)
				for i, s := range all {
					unmatched = append(unmatched, replay.NewUnmatched([]string{"the settings", compare}[i], s.Alerting.Policies))
				}
			}
			failed := a.play(cmd.Context(), m, players, func(e event.Event) {
				page.keep(e)
				for _, u := range unmatched {
					u.Note(&e)
				}
			})
			for _, u := range unmatched {
				for _, remark := range u.Remarks() {
					fmt.Fprintln(a.stderr, "jobwatch:", remark)
				}
			}
			incidents := m.finish(players[0])
			if m.incident != nil && len(m.inputs) == 1 && len(incidents) > 1 {
				fmt.Fprintf(a.stderr, "jobwatch: the recording is of incident %s, and may hold only part of the others' evidence\n", event.Printable(m.incident.ID))
			}
			failed = cmp.Or(page.write(incidents, failed != nil), failed)
			switch {
			case compare != "" && !summarise:
				changes := replay.Compare(incidents, m.finish(players[1]))
				if slices.ContainsFunc(changes, func(c replay.Change) bool { return c.Rerouted }) {
					fmt.Fprintln(a.stderr, "jobwatch: some incidents also have another severity or other recipients: add --summary to count the messages")
				}
				return cmp.Or(writeItems(a.stdout, changes, asJSON, replay.WriteChanges), failed)
			case failed != nil && len(incidents) == 0:
				return failed
			case compare != "":
				changes := replay.Compare(incidents, m.finish(players[1]))
				return cmp.Or(writeCounts(a.stdout, replay.Differ(players[0].Summary, players[1].Summary, changes), asJSON), failed)
			case summarise:
				return cmp.Or(writeCounts(a.stdout, players[0].Summary, asJSON), failed)
			}
			return cmp.Or(writeItems(a.stdout, incidents, asJSON, replay.WriteTimeline), failed)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print incident lines, or the summary as one object")
	cmd.Flags().BoolVar(&summarise, "summary", false, "count the messages that would have been sent: by kind, by recipient and by night")
	cmd.Flags().StringVar(&compare, "compare", "", "show the incidents gained, lost, earlier and later under the settings in `FILE`; with --summary, the change in messages")
	cmd.Flags().Var(&night, "night", "the hours of a summary's nights, in --zone")
	cmd.Flags().StringVar(&html, "html", "", "also write the jobs' curves and the incidents to `OUT`, as one self-contained file")
	cmd.MarkFlagsMutuallyExclusive("summary", "html")
	from.flags(cmd)
	return cmd
}

func (a *app) play(ctx context.Context, m *replaySource, players []*replay.Player, also func(event.Event)) error {
	problems := &fileSink{stderr: a.stderr}
	played, shown := 0, time.Now()
	failures := replay.Merge(ctx, m.inputs, func(e event.Event) {
		also(e)
		answers := m.answersFor(ctx, &e)
		for _, player := range players {
			for _, answer := range answers {
				player.Play(answer.Event(time.Time{}))
			}
			player.Play(e)
		}
		played++
		if played%4096 == 0 && time.Since(shown) > 2*time.Second {
			shown = time.Now()
			fmt.Fprintf(a.stderr, "jobwatch: %d events replayed, up to %s\n", played, stamp(e.Time))
		}
	}, problems.Problem)
	problems.close("replay")
	slices.Sort(m.remarks)
	for _, remark := range m.remarks {
		fmt.Fprintln(a.stderr, "jobwatch:", event.Printable(remark))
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

// writeCounts prints a summary, or the difference of two, as one JSON object or else as text.
func writeCounts(out io.Writer, counts interface{ WriteText(io.Writer) error }, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(out).Encode(counts)
	}
	return counts.WriteText(out)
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
