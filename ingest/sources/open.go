package sources

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/table"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// ReadPath reads a file of any format, or a copy of /sys or /proc, and returns the format's name.
func ReadPath(s Settings, file ingest.File, sink ingest.Sink, own ...ingest.Format) (string, error) {
	f, err := os.Open(file.Name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.IsDir() {
		return readTree(file, sink)
	}
	return Read(s, f, file, sink, own...)
}

// Read recognises r by its content, gzipped or not, reads it, and returns the format's name.
// The caller's own formats are tried first.
func Read(s Settings, r io.Reader, file ingest.File, sink ingest.Sink, own ...ingest.Format) (string, error) {
	plain, err := Gunzip(r)
	if err != nil {
		return "", file.Errorf(0, "%w", err)
	}
	content := bufio.NewReaderSize(ingest.Decode(plain), ingest.HeadBytes)
	head, err := content.Peek(ingest.HeadBytes)
	if len(bytes.TrimSpace(head)) == 0 && err != nil {
		if errors.Is(err, io.EOF) {
			return "empty file", nil // as a healthy job's standard error often is
		}
		return "", file.Errorf(0, "%w", err)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		// Peek has consumed a read error. Replay it after the head, so that the format's reader reports it.
		content = bufio.NewReader(io.MultiReader(bytes.NewReader(head), failing{err}))
	}
	if file.Job == "" {
		file.Job = Stem(file.Name)
	}
	for _, format := range append(own, Formats(s)...) {
		if format.Recognise(head) && (!format.Table || !endsAsLog(s, file, head)) {
			return format.Name, format.Read(content, file, sink)
		}
	}
	return "", file.Errorf(0, "not in a format that jobwatch reads, and not text")
}

// endsAsLog reports whether a table's last row is followed by a job's error or its training.
func endsAsLog(s Settings, file ingest.File, head []byte) bool {
	end := head
	if info, err := os.Stat(file.Name); err == nil && info.Mode().IsRegular() && info.Size() > ingest.HeadBytes {
		end = trainlog.Tail(file.Name, info.Size())
	}
	found := false
	log := trainlog.New(s.Model.Logs, trainlog.Options{}, func(e event.Event) {
		found = found || e.Type == event.TypeError || e.Stage.Loss != ""
	}).Stream()
	_, _ = log.Write(table.Rest(end)) // it never fails
	log.Close()
	return found
}

// Stem is a file's name without its folder and endings. Logs with one stem are one job.
func Stem(path string) string {
	name := strings.TrimSuffix(filepath.Base(path), ".gz")
	if stem := strings.TrimSuffix(name, filepath.Ext(name)); stem != "" {
		return stem
	}
	return name
}

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }

// Gunzip unpacks content that is gzipped, and passes any other unchanged.
func Gunzip(content io.Reader) (io.Reader, error) {
	r := bufio.NewReader(content)
	if magic, _ := r.Peek(3); string(magic) != "\x1f\x8b\x08" {
		return r, nil
	}
	return gzip.NewReader(r)
}

func readTree(file ingest.File, sink ingest.Sink) (string, error) {
	var found []string
	var failures []error
	for _, tree := range allTrees() {
		if err := tree.Read(os.DirFS(file.Name), file, sink); !errors.Is(err, ingest.ErrAbsent) {
			found, failures = append(found, tree.Name), append(failures, err)
		}
	}
	if len(found) == 0 {
		return "", file.Errorf(0, "the folder holds no part of /sys or /proc that jobwatch reads")
	}
	return strings.Join(found, ", "), errors.Join(failures...)
}
