// Package eventlines reads jobwatch's own event lines: one JSON object a line.
package eventlines

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var typeKey = regexp.MustCompile(`(?mi)^\s*\{.*"type"\s*:\s*"(job|device|step|heartbeat|error|holding|health|command|tick)".*\}\s*$`)

// Format reads files of event lines.
func Format() ingest.Format {
	return ingest.Format{Name: "event lines", Recognise: recognise, Read: read}
}

var listOfEvents = regexp.MustCompile(`(?s)^\s*\[\s*\{.*"type"\s*:\s*"(device|step)".*"values"\s*:\s*\{`)

// List recognises events saved as one JSON array, and refuses them with advice. They would otherwise be read as metrics.
func List() ingest.Format {
	return ingest.Unread("a JSON list of events", "write one event a line, as jq -c '.[]' does", func(head []byte) bool {
		return bytes.HasPrefix(bytes.TrimSpace(head), []byte("[")) && listOfEvents.Match(head)
	})
}

// recognise looks for a line that parses as an event, since a job's log may also hold JSON with a "type" key.
func recognise(head []byte) bool {
	for _, line := range typeKey.FindAll(head, 20) {
		if _, err := event.ParseLine(line); err == nil || partlyRead(err) {
			return true
		}
	}
	// A file in which every event is faulty is claimed too, so that its errors are shown.
	first, _, _ := bytes.Cut(bytes.TrimSpace(head), []byte("\n"))
	return typeKey.Match(first) && bytes.Contains(first, []byte(`"time"`))
}

func partlyRead(err error) bool {
	_, ok := errors.AsType[*event.UnknownSignalsError](err)
	return ok
}

// read emits the event of each good line, and reports each bad one.
func read(r io.Reader, file ingest.File, sink ingest.Sink) error {
	reported := map[string]bool{}
	order := event.Order[event.Event]{Mend: func(e *event.Event, right time.Time) bool {
		sink.Problem(file.Errorf(0, "%w", &event.StrayError{Event: *e, Right: right}))
		return e.Mend(right)
	}}
	release := func() {
		for _, e := range order.Take() {
			sink.Emit(e)
		}
	}
	defer release()
	return ingest.Lines(r, file, sink, func(number int, line []byte) {
		// Files that were joined with cat can have a byte-order mark on any line.
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
		if len(line) == 0 {
			return
		}
		e, err := event.ParseLine(line)
		if err != nil && !partlyRead(err) {
			sink.Problem(file.Errorf(number, "%w", err))
			return
		}
		// The same unknown signal is usually on every line, and is worth one message.
		if err != nil && !reported[err.Error()] && len(reported) < 100 {
			reported[err.Error()] = true
			sink.Problem(file.Errorf(number, "%w", err))
		}
		if !file.ByTime {
			sink.Emit(e)
			return
		}
		order.Add(&e, e)
		if order.Len() >= event.OrderWindow {
			release()
		}
	})
}
