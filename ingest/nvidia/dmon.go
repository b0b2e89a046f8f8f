package nvidia

import (
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
)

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
