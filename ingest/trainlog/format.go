package trainlog

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// FormatName is the name of Format.
const FormatName = "training log"

// Format reads a job's saved output. It fits any text, so it is tried last.
func Format(s Settings) ingest.Format {
	return ingest.Format{
		Name:      FormatName,
		Recognise: isText,
		Read:      func(r io.Reader, file ingest.File, sink ingest.Sink) error { return read(s, r, file, sink.Emit) },
	}
}

// isText allows for a terminal's codes, for a few raw bytes that a job has echoed, and for the runs of zeros
// that a crash or NFS leaves in a file.
func isText(head []byte) bool {
	odd := 0
	for i, c := range head {
		if (c < '\a' || c > 0x0f && c < ' ' && c != 0x1b) && (i == 0 || head[i-1] != c) {
			odd++
		}
	}
	return odd <= 1+len(head)/40
}

func read(s Settings, r io.Reader, file ingest.File, emit func(event.Event)) error {
	options := Options{Job: file.Job, Zone: file.Zone, LastWords: file.LastWords}
	var tail []byte
	if info, err := os.Stat(file.Name); err == nil && info.Mode().IsRegular() {
		options.Written, tail = info.ModTime(), Tail(file.Name, info.Size())
	}
	log := New(s, options, emit)
	content := bufio.NewReaderSize(r, ingest.HeadBytes)
	head, err := content.Peek(ingest.HeadBytes)
	log.learnDates(head, tail)
	stream := log.Stream()
	if err == nil {
		_, err = io.Copy(stream, content)
	} else {
		_, _ = stream.Write(head) // it never fails
	}
	stream.Close()
	if err != nil && !errors.Is(err, io.EOF) {
		return file.Errorf(0, "%w", err)
	}
	return nil
}

// Tail returns the end of a file that is longer than its head, or nothing.
func Tail(path string, size int64) []byte {
	if size <= ingest.HeadBytes {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	tail := make([]byte, ingest.HeadBytes/4)
	n, _ := f.ReadAt(tail, size-int64(len(tail)))
	_, lines, _ := bytes.Cut(tail[:n], []byte("\n"))
	return lines
}

// learnDates looks ahead for a change of date, so that the first dates are read in the right order too.
func (l *Log) learnDates(parts ...[]byte) {
	for _, part := range parts {
		for text := range bytes.Lines(part) {
			findStamp(text, l.options.Zone, 2000, &l.calendars)
		}
	}
	l.calendars.forgetDates()
}
