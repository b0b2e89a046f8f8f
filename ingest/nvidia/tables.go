package nvidia

import (
	"cmp"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/ingest/table"
)

// CSVFormat reads the output of --query-gpu with its header, with or without units.
func CSVFormat() ingest.Format {
	return ingest.Format{
		Name:      "nvidia-smi CSV",
		Table:     true,
		Recognise: func(head []byte) bool { return table.Recognise(head, isHeader) },
		Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
			return readCSV(r, file, sink, func(g *gpu, line int) { g.emit(file, line, sink) })
		},
	}
}

// column is a header's cell, such as "power.draw [W]".
type column struct{ key, unit string }

func columnOf(name string) column {
	name, unit, _ := strings.Cut(name, "[")
	return column{readings.Key(name), strings.Trim(unit, "] ")}
}

// isHeader requires one of nvidia-smi's dotted names, or three known plain ones: a training log's CSV can have a "temp" too.
func isHeader(names []string) bool {
	known := 0
	for _, name := range names {
		if _, ok := aliases[columnOf(name).key]; ok {
			known++
			if strings.Contains(name, ".") || known == 3 {
				return !slices.Contains(names, "loss")
			}
		}
	}
	return false
}

func readCSV(r io.Reader, file ingest.File, sink ingest.Sink, each func(g *gpu, line int)) error {
	var names []string
	var columns []column
	var unindexed numbering
	rows := 0
	err := table.Read(r, file, sink, isHeader, func(row table.Row) {
		rows++
		if !slices.Equal(names, row.Names) {
			names, columns = row.Names, columns[:0]
			for _, name := range names {
				columns = append(columns, columnOf(name))
			}
		}
		g, err := readRow(row, columns, file, sink)
		if err != nil {
			sink.Problem(file.Errorf(row.Line, "%w", err))
			return
		}
		if g.Index == "" {
			g.Index = unindexed.next(g)
		}
		each(g, row.Line)
	})
	if err == nil && rows == 0 {
		return file.Errorf(0, "nvidia-smi's header has no row under it")
	}
	return err
}

func readRow(row table.Row, columns []column, file ingest.File, sink ingest.Sink) (g *gpu, err error) {
	g = &gpu{}
	for i, c := range columns {
		cell := row.Cells[i]
		if s, ok := aliases[c.key]; ok {
			if err := g.set(s, cell, c.unit, func(text string) (float64, error) { return row.Parse(i, text) }); err != nil {
				sink.Problem(file.Errorf(row.Line, "%s: %w", row.Names[i], err))
			}
		} else if c.key == "time" || strings.HasPrefix(c.key, "timestamp") {
			if g.when, err = parseTime(cell, file.Location()); err != nil {
				return nil, err
			}
		} else {
			g.identify(c.key, cell)
		}
	}
	return g, nil
}

// sameQuery is the longest gap between two GPUs' rows of one query. A longer gap starts the next query.
const sameQuery = 90 * time.Millisecond

// numbering gives indices to the rows of a query that did not ask for them. nvidia-smi lists GPUs in order.
type numbering struct {
	named    map[string]string
	counts   map[string]int
	last     time.Time
	position int
}

func (n *numbering) next(g *gpu) string {
	if name := cmp.Or(g.PCI, g.UUID); name != "" {
		if n.named == nil {
			n.named, n.counts = map[string]string{}, map[string]int{}
		}
		name += " " + g.node
		if n.named[name] == "" {
			n.named[name] = strconv.Itoa(n.counts[g.node])
			n.counts[g.node]++
		}
		return n.named[name]
	}
	if !g.when.IsZero() && g.when.Sub(n.last).Abs() > sameQuery {
		n.position = 0
	}
	n.last = g.when
	n.position++
	return strconv.Itoa(n.position - 1)
}

var dmonHeader = regexp.MustCompile(`(?mi)^\s*#\s*(date\s+)?(time\s+)?gpu\s+(pwr|sm|mclk|fb|rxpci|pviol|sbecc)\s`)

// DmonFormat reads the output of nvidia-smi dmon. Its rows have times only if it ran with -o DT.
func DmonFormat() ingest.Format {
	return ingest.Format{Name: "nvidia-smi dmon", Recognise: dmonHeader.Match, Read: readDmon}
}

func readDmon(r io.Reader, file ingest.File, sink ingest.Sink) error {
	var keys []string
	return ingest.Lines(r, file, sink, func(number int, line []byte) {
		cells := strings.Fields(strings.TrimPrefix(strings.TrimSpace(string(line)), "#"))
		switch {
		case dmonHeader.Match(line):
			keys = keys[:0]
			for _, cell := range cells {
				keys = append(keys, readings.Key(cell))
			}
		case len(keys) == 0 || len(cells) == 0 || slices.Contains(cells, "Idx"):
		case len(cells) != len(keys):
			sink.Problem(file.Errorf(number, "%d values under %d columns", len(cells), len(keys)))
		default:
			readDmonRow(keys, cells, file, number, sink)
		}
	})
}

func readDmonRow(keys, cells []string, file ingest.File, line int, sink ingest.Sink) {
	var g gpu
	var err error
	if keys[0] == "date" && keys[1] == "time" {
		if g.when, err = parseTime(cells[0]+" "+cells[1], file.Location()); err != nil {
			sink.Problem(file.Errorf(line, "%w", err))
			return
		}
	}
	for i, key := range keys {
		if err := g.take(key, cells[i]); err != nil {
			sink.Problem(file.Errorf(line, "%s: %w", key, err))
		}
	}
	g.emit(file, line, sink)
}
