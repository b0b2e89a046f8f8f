package collectives

import (
	"bytes"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var tableHeader = regexp.MustCompile(`(?m)^.{0,40}#\s+size\s+count\s.*\btime\s+algbw\s+busbw`)

// NCCLTests reads the output of all_reduce_perf. Each run becomes one step, timed by its largest message, so that
// runs can be compared. If the same log also holds training steps, those are emitted instead.
func NCCLTests(s trainlog.Settings) ingest.Format {
	return ingest.Format{
		Name:      "nccl-tests",
		Recognise: func(head []byte) bool { return bytes.Contains(head, []byte("busbw")) && tableHeader.Match(head) },
		Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
			trained := false
			output := trainlog.New(s, trainlog.Options{Job: file.Job, Zone: file.Zone}, func(e event.Event) {
				trained = trained || e.Type == event.TypeStep
				sink.Emit(e)
			}).Stream()
			var t tables
			err := ingest.Lines(io.TeeReader(r, output), file, sink, func(_ int, line []byte) { t.take(string(line)) })
			output.Close()
			for i, run := range t.runs {
				if !trained && run.size > 0 {
					values := event.Values{{Signal: event.AllReduceSeconds, Number: run.micros / 1e6}}
					sink.Emit(event.Event{Type: event.TypeStep, Source: event.SourceLog, Job: file.Job, Step: int64(i + 1), Values: values.Possible()})
				}
			}
			return err
		},
	}
}

type tables struct {
	// columns are the current table's, and nil between tables.
	columns []string
	// other is set while the run tests a collective other than AllReduce.
	other bool
	runs  []largest
}

type largest struct {
	size   uint64
	micros float64
}

func (t *tables) take(line string) {
	if _, name, found := strings.Cut(line, "Collective test starting: "); found {
		t.other = !strings.HasPrefix(name, "all_reduce")
	}
	if strings.Contains(line, "busbw") && tableHeader.MatchString(line) && !t.other {
		_, names, _ := strings.Cut(line, "#")
		t.columns, t.runs = strings.Fields(names), append(t.runs, largest{})
	} else if strings.Contains(line, "Avg bus bandwidth") {
		t.columns = nil
	}
	if t.columns == nil {
		return
	}
	// A launcher's prefix may stand before the cells. Collectives that reduce nothing have "none" for an operator.
	cells := strings.Fields(line)
	if len(cells) < len(t.columns) || slices.Contains(cells, "none") {
		return
	}
	cells = cells[len(cells)-len(t.columns):]
	size, sizeErr := strconv.ParseUint(cells[0], 10, 64)
	micros, timeErr := strconv.ParseFloat(cells[max(0, slices.Index(t.columns, "time"))], 64)
	if run := &t.runs[len(t.runs)-1]; sizeErr == nil && timeErr == nil && size >= run.size {
		*run = largest{size, micros}
	}
}
