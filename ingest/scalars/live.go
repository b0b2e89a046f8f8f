package scalars

import (
	"bytes"
	"encoding/binary"
	"io"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/table"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// maxLiveTags bounds the memory of a file that keeps inventing names.
const maxLiveTags = 10000

// Live reads a file from its start as it grows: TensorBoard's events, a W&B run, a CSV with its header in the first line, or else a log.
// What is damaged is left out.
type Live struct {
	settings trainlog.Settings
	emit     func(event.Event)
	// pending is an unfinished record or line.
	pending []byte
	take    func()
	columns *trainlog.Columns

	header []byte
	tags   gathered
	// skip is what remains of a record that is too long to be a scalar.
	skip uint64
}

// NewLive returns a reader that calls emit with each step.
func NewLive(s trainlog.Settings, emit func(event.Event)) *Live {
	return &Live{settings: s, emit: emit}
}

// Take reads what the file has gained.
func (l *Live) Take(data []byte) {
	l.pending = append(l.pending, data...)
	if l.take == nil {
		l.recognise()
	}
	if l.take != nil {
		l.take()
	}
	if l.columns != nil {
		l.columns.Close()
	}
	if len(l.pending) > 2*maxScalarRecord {
		l.pending = nil
	}
	l.pending = bytes.Clone(l.pending)
}

func (l *Live) recognise() {
	first, _, whole := bytes.Cut(l.pending, []byte("\n"))
	switch {
	case len(l.pending) < headerBytes:
	case checked(l.pending[:headerBytes]):
		l.tags, l.take = newGathered(l.settings), l.takeRecords
	case isWandB(l.pending):
		l.take = l.wandbTaker()
	case !whole:
	case table.Recognise(first, l.settings.IsHeader):
		l.header, l.take = append(bytes.Clone(first), '\n'), l.takeRows
	default:
		log := trainlog.New(l.settings, trainlog.Options{}, l.emit)
		stream := log.Stream()
		l.take = func() {
			_, _ = stream.Write(l.pending) // it never fails
			l.pending = nil
			log.Flush()
		}
	}
}

// wandbTaker reads only the steps and metrics of a W&B run. A live job's state and GPUs come from the scheduler and the agents.
func (l *Live) wandbTaker() func() {
	run := &wandbRun{history: newHistory(l.settings, ingest.File{}, func(e event.Event) {
		if e.Type == event.TypeStep || e.Type == event.TypeMetrics {
			l.emit(e)
		}
	})}
	log := &wandbLog{each: run.takeRecord, problem: func(error) {}}
	var unreadable error
	return func() {
		if unreadable == nil {
			_, unreadable = log.Write(l.pending)
		}
		l.pending = nil
		run.history.flush()
	}
}

func (l *Live) takeRows() {
	end := bytes.LastIndexByte(l.pending, '\n') + 1
	rows := io.MultiReader(bytes.NewReader(l.header), bytes.NewReader(l.pending[:end]))
	l.pending = l.pending[end:]
	// It cannot fail: the header is there, and the rest is in memory.
	_ = table.Read(rows, ingest.File{}, new(ingest.Collected), l.settings.IsHeader, func(row table.Row) {
		if l.columns == nil {
			l.columns = trainlog.NewColumns(l.settings, ingest.File{}, row.Names, l.emit)
		}
		l.columns.EndRow(readRow(row, l.columns) == nil)
	})
}

func (l *Live) takeRecords() {
	known := len(l.tags.names)
	for len(l.tags.columns) < maxLiveTags {
		skipped := min(l.skip, uint64(len(l.pending)))
		l.pending, l.skip = l.pending[skipped:], l.skip-skipped
		if len(l.pending) < headerBytes {
			break
		}
		length := binary.LittleEndian.Uint64(l.pending)
		if !checked(l.pending[:headerBytes]) {
			l.skip = 1 // look for the next record
			continue
		}
		if length <= maxScalarRecord {
			body := l.pending[headerBytes:]
			if uint64(len(body)) < length+4 {
				break
			}
			if checked(body[:length+4]) {
				_ = l.tags.takeEvent(body[:length]) // its neighbours are still read
			}
		}
		l.skip = headerBytes + min(length, 1<<40) + 4
	}
	// A better name for the loss may have come.
	if l.columns == nil || len(l.tags.names) > known {
		l.columns = trainlog.NewColumns(l.settings, ingest.File{}, l.tags.names, l.emit)
	}
	l.tags.fill(l.columns)
	if len(l.tags.columns) >= maxLiveTags {
		l.pending = nil
	}
}
