// Package scalars reads the files in which loggers keep a training's numbers: TensorBoard's event files, W&B's run files,
// CSV from W&B, Lightning and Keras, and the Hugging Face Trainer's state. Names mean what they do in a log.
package scalars

import (
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/table"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// CSV reads a table with a column of steps or epochs and one of the training loss.
func CSV(s trainlog.Settings) ingest.Format {
	isHeader := func(names []string) bool { return isScalarDownload(names) || s.IsHeader(names) }
	return ingest.Format{
		Name:      "metrics table",
		Table:     true,
		Recognise: func(head []byte) bool { return table.Recognise(head, isHeader) },
		Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
			return expectSteps(file, sink, func(emit func(event.Event)) error {
				var names []string
				columns := trainlog.NewColumns(s, file, nil, emit)
				defer func() { columns.Close() }()
				return table.Read(r, file, sink, isHeader, func(row table.Row) {
					if !slices.Equal(names, row.Names) {
						columns.Close()
						names, columns = row.Names, trainlog.NewColumns(s, file, columnNames(row.Names, file), emit)
					}
					err := readRow(row, columns)
					columns.EndRow(err == nil)
					if err != nil {
						sink.Problem(file.Errorf(row.Line, "%w", err))
					}
				})
			})
		},
	}
}

// isScalarDownload recognises what TensorBoard's page saves of one chart.
func isScalarDownload(names []string) bool {
	return slices.Equal(names, []string{"wall time", "step", "value"})
}

// columnNames takes the name of a download's values from the file's, "run-RUN-tag-TAG.csv".
func columnNames(names []string, file ingest.File) []string {
	if !isScalarDownload(names) {
		return names
	}
	name := strings.TrimSuffix(strings.TrimSuffix(filepath.Base(file.Name), ".gz"), ".csv")
	if _, tag, found := strings.Cut(name, "-tag-"); found {
		name = tag
	}
	return []string{names[0], names[1], name}
}

func readRow(row table.Row, columns *trainlog.Columns) error {
	for i, cell := range row.Cells {
		if !columns.Reads(i) || slices.Contains([]string{"none", "null", "n/a", "na", "-"}, strings.ToLower(cell)) {
			continue
		}
		parse := row.Number
		if columns.Counts(i) {
			parse = row.Count
		}
		if number, err := parse(i); err == nil {
			if err := columns.Check(i, number, row.Decimals(i)); err != nil {
				return err
			}
			columns.Set(i, number)
		} else if !errors.Is(err, table.ErrEmpty) && !columns.SetText(i, cell) {
			return err
		}
	}
	return nil
}

var errNoLoss = errors.New("no training loss was found in it (sources.logs.loss can name it)")

// expectSteps makes it an error that a file of metrics gives no step.
func expectSteps(file ingest.File, sink ingest.Sink, read func(emit func(event.Event)) error) error {
	found := false
	err := read(func(e event.Event) {
		found = true
		sink.Emit(e)
	})
	if err == nil && !found {
		return file.Errorf(0, "%w", errNoLoss)
	}
	return err
}
