package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
)

func stamp(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Local().Format("2006-01-02 15:04:05 MST")
}

// writeTable lines up rows of cells.
func writeTable(out io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = event.Printable(cell)
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

// list prints a table under its heading, or says on standard error that it is empty.
func (a *app) list(rows [][]string, empty string) error {
	if len(rows) == 1 {
		fmt.Fprintln(a.stderr, empty)
		return nil
	}
	return writeTable(a.stdout, rows)
}

// stackRows has a row for each line of some stacks, of which the first is labelled.
func stackRows(groups []event.RankGroup) (rows [][]string) {
	label := "stacks"
	for line := range strings.Lines(stacks.Text(groups)) {
		rows, label = append(rows, []string{label, strings.TrimSuffix(line, "\n")}), ""
	}
	return rows
}

func stampOf(t *timestamppb.Timestamp) string {
	if t == nil {
		return "-"
	}
	return stamp(t.AsTime())
}
