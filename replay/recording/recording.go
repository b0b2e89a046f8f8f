// Package recording is the file in which an incident's evidence is saved and shared.
//
// A file is the line "jobwatch recording VERSION" and then frames: a header in JSON, batches of
// events in their stored form, and an end mark. Each frame is compressed and checked by itself, so
// a damaged file can be read up to the damage.
package recording

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/wire"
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
	// maxFrame bounds a frame, both packed and unpacked. A header takes about 1.3 KB for each job of its incident.
	maxFrame = 64 << 20
	// maxBatch bounds the events of one frame, so that earlier releases, whose maxFrame is 16 MiB, can read them.
	maxBatch = 8 << 20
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

// frameSize is how many events a frame holds. It is also the most that damage costs before its place.
const frameSize = 2048

// Builder gathers events, compressed, until the header is known. Its zero value is empty.
type Builder struct {
	// Packer and FrameSize are optional. Smaller frames take less memory to build, and compress less well.
	Packer    *Packer
	FrameSize int

	waiting []event.Event
	frames  []byte
	err     error
}

// Add appends an event.
func (b *Builder) Add(e event.Event) {
	b.waiting = append(b.waiting, e)
	if len(b.waiting) == cmp.Or(b.FrameSize, frameSize) {
		b.flush()
	}
}

// Size is about how many bytes the events take.
func (b *Builder) Size() int { return len(b.frames) }

func (b *Builder) flush() {
	b.frames, b.waiting = b.appendEvents(b.frames, b.waiting), b.waiting[:0]
}

// Finish returns the file. The first events, if any, go before those that were added.
func (b *Builder) Finish(h Header, first ...event.Event) ([]byte, error) {
	b.flush()
	header, err := b.packer().header(h)
	if err != nil {
		return nil, fmt.Errorf("a recording's header: %w", err)
	}
	if len(header) > maxFrame {
		return nil, fmt.Errorf("a recording's header is over the limit of %d MiB", maxFrame>>20)
	}
	file := b.appendFrame(fmt.Appendf(nil, "%s%d\n", magic, formatVersion), frameHeader, header)
	for events := range slices.Chunk(first, frameSize) {
		file = b.appendEvents(file, events)
	}
	return b.appendFrame(append(file, b.frames...), frameEnd, nil), b.err
}

func (b *Builder) appendEvents(file []byte, events []event.Event) []byte {
	batches, err := wire.Split(events, maxBatch)
	if err != nil {
		b.err = err
	}
	for _, batch := range batches {
		file = b.appendFrame(file, frameEvents, batch)
	}
	return file
}

func (b *Builder) appendFrame(file []byte, kind byte, content []byte) []byte {
	packed := b.packer().pack(content)
	file = binary.BigEndian.AppendUint32(append(file, kind), uint32(len(packed)))
	return append(binary.BigEndian.AppendUint32(file, checksum(kind, packed)), packed...)
}

func (b *Builder) packer() *Packer {
	if b.Packer == nil {
		b.Packer = &Packer{}
	}
	return b.Packer
}

func checksum(kind byte, packed []byte) uint32 {
	return crc32.Update(uint32(kind), crc32.IEEETable, packed)
}
