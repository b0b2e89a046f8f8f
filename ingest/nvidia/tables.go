package nvidia

import (
	"cmp"
	"fmt"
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

// column is what a header's cell, such as "power.draw [W]", stands for.
type column struct {
	// alias is set for a reading, and key names any other column.
	alias
	key, unit string
	// renamed marks a reading whose name is not nvidia-smi's own, and ofGPU one whose name says that it is a GPU's.
	renamed, ofGPU bool
	// rivals are the fields that the name could mean, and doubt is why the column is left out.
	rivals []string
	doubt  error
}

func columnOf(name string) column {
	bare, unit, _ := strings.Cut(name, "[")
	key := readings.Key(bare)
	if s, ok := aliases[key]; ok {
		return column{alias: s, key: key, unit: strings.Trim(unit, "] "), ofGPU: strings.Contains(key, "gpu")}
	}
	c := renamed(name)
	c.key = cmp.Or(otherKeys[key], key)
	return c
}

func (c column) isTime() bool { return c.key == "time" || strings.HasPrefix(c.key, "timestamp") }

// trainingName is a column of a training log's CSV, which can have a "temp" or a GPU's memory too.
var trainingName = regexp.MustCompile(`loss|^(global.)?step$|^iter|accuracy|^lr$`)

// isHeader requires one of nvidia-smi's dotted names, or three readings, or two with a GPU named and a time.
func isHeader(names []string) bool {
	var exact, known int
	var ofGPU, timed bool
	for _, name := range names {
		c := columnOf(name)
		if c.field != nil && !c.renamed {
			if exact++; strings.Contains(name, ".") || exact == 3 {
				return !slices.Contains(names, "loss")
			}
		}
		if c.field != nil || c.rivals != nil || c.doubt != nil {
			known++
		}
		ofGPU = ofGPU || c.ofGPU || strings.HasPrefix(c.key, "gpu") || strings.HasPrefix(name, "gpu")
		timed = timed || c.isTime() || c.key == "when" || c.key == "date"
	}
	return (known >= 3 || known == 2 && ofGPU && timed) && !slices.ContainsFunc(names, trainingName.MatchString)
}

func readCSV(r io.Reader, file ingest.File, sink ingest.Sink, each func(g *gpu, line int)) error {
	var names []string
	var columns []column
	var unindexed numbering
	rows := 0
	err := table.Read(r, file, sink, isHeader, func(row table.Row) {
		rows++
		if !slices.Equal(names, row.Names) {
			names, columns = row.Names, columnsOf(row.Names, file, sink)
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

// columnsOf reads a header, and names each column that it has to leave out.
func columnsOf(names []string, file ingest.File, sink ingest.Sink) []column {
	columns := make([]column, len(names))
	for i, name := range names {
		columns[i] = columnOf(name)
	}
	settleRivals(columns)
	for i, c := range columns {
		if c.doubt != nil {
			sink.Problem(file.Errorf(0, "the column %q is left out, as it %w", names[i], c.doubt))
		}
	}
	return columns
}

func readRow(row table.Row, columns []column, file ingest.File, sink ingest.Sink) (g *gpu, err error) {
	g = &gpu{}
	for i := range columns {
		c, cell := &columns[i], row.Cells[i]
		switch {
		case c.field != nil:
			if err := c.take(g, row, i); err != nil {
				sink.Problem(file.Errorf(row.Line, "%s: %w", row.Names[i], err))
			}
		case c.isTime():
			g.when, err = parseTime(cell, file.Location())
			if date := row.Get("date"); err != nil && date != "" {
				g.when, err = parseTime(date+" "+cell, file.Location())
			}
			if err != nil {
				return nil, err
			}
		case c.key == "when" || c.key == "date":
			// Such a name may be something else's, as an epoch is in training.
			if when, err := parseTime(cell, file.Location()); err == nil && g.when.IsZero() {
				g.when = when
			}
		default:
			g.identify(c.key, cell)
		}
	}
	return g, nil
}

// take reads the column's cell of a row.
func (c *column) take(g *gpu, row table.Row, i int) error {
	parse := func(text string) (float64, error) { return row.Parse(i, text) }
	// nvidia-smi gives whole percents, so 0.98 would make a busy GPU an idle one.
	if c.unit == "" && c.field.unit == "%" && !strings.Contains(row.Names[i], ".") {
		switch share, _ := parse(row.Cells[i]); {
		case share > 1:
			c.unit = "%"
		case share > 0 && share < 1:
			*c = column{}
			return fmt.Errorf("%s could be a percentage or a ratio, so the column is left out from here: end its name with _pct or _ratio", row.Cells[i])
		}
	}
	return g.set(c.alias, row.Cells[i], c.unit, parse)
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
