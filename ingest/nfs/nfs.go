// Package nfs reads the NFS client's counters from /proc/self/mountstats.
package nfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/mounts"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const name = "nfs"

var deviceLine = regexp.MustCompile(`(?m)^\s*(?:no device|device \S+) mounted on (\S+) with fstype (\S+)`)

// metadataOps leaves out locks and the calls that keep a session alive, which wait by design.
var metadataOps = strings.Fields(`GETATTR SETATTR LOOKUP LOOKUPP ACCESS READLINK CREATE MKDIR SYMLINK MKNOD REMOVE RMDIR
	RENAME LINK READDIR READDIRPLUS OPEN OPEN_CONFIRM OPEN_NOATTR CLOSE`)

// MetadataOps lists the operations that count as metadata, for other sources of the same counters.
func MetadataOps() []string { return slices.Clone(metadataOps) }

// The columns of an operation's line, and of the line of bytes.
const (
	requests, transmissions, totalMillis = 0, 1, 7
	readFromServer, writtenToServer      = 4, 5
	columns                              = 8
)

// Format reads a saved mountstats.
func Format() ingest.Format {
	return ingest.Format{Name: "NFS mountstats", Recognise: deviceLine.Match, Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
		return read(r, file, sink, sink.Emit)
	}}
}

// Tree reads a copy of /proc.
func Tree() ingest.Tree { return Format().OfFile("proc/self", "mountstats") }

// mount sums one mount's lines. Times are in milliseconds until the end.
type mount struct {
	point        string
	values       event.Values
	inOperations bool
	// broken is set when a line could not be read. The mount is then left out, since a partial sum would look like a reset.
	broken bool
}

func read(r io.Reader, file ingest.File, sink ingest.Sink, emit func(event.Event)) error {
	var current *mount
	finish := func() {
		if current != nil && !current.broken && len(current.values) > 0 {
			values := current.values.Possible()
			readings.ToSeconds(values, 1000)
			emit(event.Event{Type: event.TypeDevice, Source: name, Device: current.point, Values: values})
		}
	}
	defer finish()
	return ingest.Lines(r, file, sink, func(number int, raw []byte) {
		line := strings.TrimSpace(string(raw))
		if strings.Contains(line, " mounted on ") {
			finish()
			current = nil
			if match := deviceLine.FindStringSubmatch(line); match != nil && (match[2] == "nfs" || match[2] == "nfs4") {
				current = &mount{point: mounts.Unescape(match[1])}
			}
		} else if current != nil {
			if err := current.add(line); err != nil {
				current.broken = true
				sink.Problem(file.Errorf(number, "%s is left out: %w", current.point, err))
			}
		}
	})
}

func (m *mount) add(line string) error {
	m.inOperations = m.inOperations || line == "per-op statistics"
	op, rest, found := strings.Cut(line, ":")
	isOperation := m.inOperations && found && op == strings.ToUpper(op)
	if !isOperation && op != "bytes" {
		return nil
	}
	var n [columns]float64
	fields := strings.Fields(rest)
	if len(fields) < columns {
		return fmt.Errorf("the line has %d of its %d numbers", len(fields), columns)
	}
	for i := range n {
		count, err := strconv.ParseUint(fields[i], 10, 64)
		if err != nil {
			return fmt.Errorf("%.30q is not a count", fields[i])
		}
		n[i] = float64(count)
	}
	timed := func(ops, seconds event.Signal) {
		m.values.Add(ops, n[requests])
		m.values.Add(seconds, n[totalMillis])
	}
	switch {
	case op == "bytes":
		m.values.Set(event.FSReadBytes, n[readFromServer])
		m.values.Set(event.FSWriteBytes, n[writtenToServer])
		return nil
	case op == "READ" || op == "READ_PLUS":
		timed(event.FSReadOps, event.FSReadSeconds)
	case op == "WRITE":
		timed(event.FSWriteOps, event.FSWriteSeconds)
	case slices.Contains(metadataOps, op):
		timed(event.FSMetadataOps, event.FSMetadataSeconds)
	}
	m.values.Add(event.FSRetransmits, max(0, n[transmissions]-n[requests]))
	return nil
}

// Settings configure the live source.
type Settings struct {
	// Disabled turns the source off.
	Disabled bool `yaml:"disabled"`
	// Path is the file to read, /proc/self/mountstats by default.
	Path string `yaml:"path"`
}

// Source emits one event for each of this host's mount points. The kernel answers without asking any server.
func Source(s Settings, host ingest.Host) ingest.Source {
	path := cmp.Or(s.Path, filepath.Join(host.Proc, "self/mountstats"))
	return tool.Source(name, tool.EveryPoll, func(_ context.Context, sink ingest.Sink) error {
		f, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) && s.Path == "" {
			return ingest.ErrAbsent
		}
		if err != nil {
			return err
		}
		defer f.Close()
		// Of two mounts on one point, the later hides the earlier.
		visible := map[string]event.Event{}
		if err := read(f, ingest.File{Name: path}, sink, func(e event.Event) { visible[e.Device] = e }); err != nil {
			return err
		}
		if len(visible) == 0 {
			return ingest.ErrAbsent
		}
		for _, point := range slices.Sorted(maps.Keys(visible)) {
			sink.Emit(visible[point])
		}
		return nil
	})
}
