package trainlog

import (
	"bytes"
	"io"
	"os"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Format reads a job's saved output. It fits almost any long text, so it is tried last.
func Format(s Settings) ingest.Format {
	return ingest.Format{
		Name: "training log",
		Recognise: func(head []byte) bool {
			// A framework can print more than the head before its first step.
			if len(head) >= ingest.HeadBytes && bytes.Count(head, []byte{0}) < len(head)/1000 {
				return true
			}
			return read(s, bytes.NewReader(head), ingest.File{}, func(event.Event) {}) == nil
		},
		Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error { return read(s, r, file, sink.Emit) },
	}
}

func read(s Settings, r io.Reader, file ingest.File, emit func(event.Event)) error {
	options := Options{Job: file.Job, Zone: file.Zone}
	if info, err := os.Stat(file.Name); err == nil {
		options.Written = info.ModTime()
	}
	found := false
	log := New(s, options, func(e event.Event) {
		found = true
		emit(e)
	})
	stream := log.Stream()
	_, err := io.Copy(stream, r)
	stream.Close()
	if err != nil {
		return file.Errorf(0, "%w", err)
	}
	if !found && !log.sawNCCL {
		return file.Errorf(0, "not in a format that jobwatch reads: no training step, loss or error was found in it (sources.logs.patterns can describe its lines)")
	}
	return nil
}
