// Package recording is the file in which an incident's evidence is saved and shared.
//
// A file is the line "jobwatch recording VERSION" and then frames: a header in JSON, batches of
// events in their stored form, and an end mark. Each frame is compressed and checked by itself, so
// a damaged file can be read up to the damage.
package recording

import (
	"bytes"
	"io"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

const (
	// formatVersion is the layout that this package writes. It reads every earlier one too.
	formatVersion = 2
	// magic opens every recording.
	magic = "jobwatch recording "
	// Ending is the usual end of a recording's name.
	Ending = ".jwr"
)

// The kinds of frame. Each is followed by its length and checksum.
const (
	frameHeader = 'H'
	frameEvents = 'E'
	frameEnd    = 'Z'

	framePrefix = 9
	// maxFrame bounds a frame, both packed and unpacked.
	maxFrame = 16 << 20
)

// Header says what a recording is of.
type Header struct {
	// Incident is as the live run last had it. A recording of a job or of a time range has none.
	Incident *incident.Incident `json:"incident,omitempty"`
	// Settings were in force when it was first saved. They hold no secret, and are stored by their YAML keys.
	Settings engine.Settings `json:"-"`
	// Runs are the ownership timeline of its jobs, and Nodes those whose devices it holds.
	Runs  []jobs.Run `json:"runs,omitempty"`
	Nodes []string   `json:"nodes,omitempty"`
	// Through is when its last event was stored.
	Through time.Time `json:"through,omitzero"`
	// Omitted says, in phrases, what it leaves out.
	Omitted []string `json:"omitted,omitempty"`
}

// Format reads a recording's events, as those of any other file are read.
func Format() ingest.Format {
	return ingest.Format{Name: "recording", Recognise: recognise, Read: func(in io.Reader, file ingest.File, sink ingest.Sink) error {
		if _, err := each(in, func(e *event.Event) { sink.Emit(*e) }); err != nil {
			return file.Errorf(0, "%w", err)
		}
		return nil
	}}
}

func recognise(head []byte) bool { return bytes.HasPrefix(head, []byte(magic)) }
