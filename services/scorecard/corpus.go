package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/replay"
)

// kindsByLabel gives the findings that count as having found each label of the corpus.
// A saved log has no heartbeats, so a hang shows only as the timeout that ends it.
var kindsByLabel = map[string][]event.Kind{
	"crash": {"training_crashed"}, "hang": {"training_stalled", "training_crashed"},
	"nonfinite": {"loss_nonfinite", "gradient_anomaly"}, "slowdown": {"step_slowdown"},
	"spike": {"loss_spike"}, "divergence": {"loss_divergence"}, "healthy": nil,
}

// scoreCorpus replays each labelled run of training/manifest.tsv. Logs with one stem are one run.
func scoreCorpus(w io.Writer, dir string) error {
	manifest := filepath.Join(dir, "training", "manifest.tsv")
	text, err := os.ReadFile(manifest)
	if err != nil {
		return err
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	column := slices.Index(strings.Split(lines[0], "\t"), "label")
	var stems []string
	labels, files := map[string]string{}, map[string][]string{}
	for number, line := range lines[1:] {
		cells := strings.Split(line, "\t")
		if column < 0 || column >= len(cells) {
			return fmt.Errorf("%s:%d: no label", manifest, number+2)
		}
		label, _, _ := strings.Cut(cells[column], ":")
		if _, known := kindsByLabel[label]; known {
			stem := sources.Stem(cells[0])
			if labels[stem] == "" {
				stems, labels[stem] = append(stems, stem), label
			}
			files[stem] = append(files[stem], filepath.Join(dir, "training", cells[0]))
		}
	}
	var healthy, alarmed, faulty, found int
	table := tabwriter.NewWriter(w, 0, 0, 1, ' ', 0)
	fmt.Fprint(table, "| run\t| label\t| found\t| warnings\t|\n|---\t|---\t|---\t|---\t|\n")
	for _, stem := range stems {
		kinds, err := warnings(files[stem])
		if err != nil {
			return err
		}
		label := labels[stem]
		verdict := "no"
		switch {
		case label == "healthy" && len(kinds) == 0:
			healthy++
			continue
		case label == "healthy":
			healthy, alarmed, verdict = healthy+1, alarmed+1, "false alarm"
		case slices.ContainsFunc(kinds, func(kind event.Kind) bool { return slices.Contains(kindsByLabel[label], kind) }):
			found, verdict = found+1, "yes"
			fallthrough
		default:
			faulty++
		}
		fmt.Fprintf(table, "| %s\t| %s\t| %s\t| %s\t|\n", stem, label, verdict, strings.Trim(fmt.Sprint(kinds), "[]"))
	}
	fmt.Fprintf(w, "Real logs, model-labelled: %d of %d faults found; warnings in %d of %d healthy runs.\n\n", found, faulty, alarmed, healthy)
	table.Flush()
	_, err = fmt.Fprintln(w)
	return err
}

// warnings lists the kinds that a replay of the files warns of.
func warnings(paths []string) (kinds []event.Kind, err error) {
	var inputs []replay.Input
	for _, path := range paths {
		inputs = append(inputs, func(_ context.Context, sink ingest.Sink) error {
			_, err := sources.ReadPath(sources.Settings{}, ingest.File{Name: path}, sink)
			return err
		})
	}
	player := replay.NewPlayer(engine.New(engine.DefaultSettings()))
	err = errors.Join(replay.Merge(context.Background(), inputs, player.Play, func(error) {})...)
	for _, incident := range player.Finish() {
		for _, f := range incident.Findings {
			if f.Severity != event.Info && !slices.Contains(kinds, f.Kind) {
				kinds = append(kinds, f.Kind)
			}
		}
	}
	return kinds, err
}
