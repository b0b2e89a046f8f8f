// Package ingest turns outside bytes into events. It holds what all sources share:
// each has a package below this one, and a line in package sources.
package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Sink takes what a reader finds. It owns each event that it is given, Values included.
type Sink interface {
	Emit(event.Event)
	// Problem reports input that was left out. Reading goes on with its neighbours.
	Problem(error)
}

// Source is a live collector. Its caller runs one Poll at a time, and fills in the
// Cluster, and the Time, Source and (for a node's source) Node that an event leaves empty.
// A Source that is also an io.Closer is closed when polling ends.
type Source interface {
	// Name is short and stable, such as "dcgm".
	Name() string
	// Poll reads the source once. It returns ErrAbsent when this host has no such thing.
	Poll(ctx context.Context, now time.Time, sink Sink) error
}

// ErrAbsent means that there is nothing to collect here, which is not a failure.
var ErrAbsent = errors.New("not present on this host")

// Format reads one kind of saved file.
type Format struct {
	Name string
	// Recognise judges by the first HeadBytes of the content, as UTF-8 without a byte-order mark.
	Recognise func(head []byte) bool
	// Read streams the file's events, oldest first. An error means that the rest could not be read.
	Read func(r io.Reader, file File, sink Sink) error
	// Table marks a format of rows, which a job may print at the start of its log.
	Table bool
}

// HeadBytes is how much of a file is shown to Format.Recognise.
const HeadBytes = 64 << 10

// Tree reads a copy of /sys or /proc, or of any folder in them. It returns ErrAbsent if its files are not there.
type Tree struct {
	Name string
	Read func(root fs.FS, file File, sink Sink) error
}

// File is what a reader knows of its input besides the content.
type File struct {
	// Name is the path to show in errors.
	Name string
	// Job is the id for events whose content names no job.
	Job string
	// Zone is for times that are written without one. Nil means UTC.
	Zone *time.Location
	// ByTime asks for a file that lists one series after another to be merged by time.
	ByTime bool
	// LastWords asks a log that shows no failure for what would best explain one.
	LastWords bool
}

// Location is the file's Zone, or UTC.
func (f File) Location() *time.Location {
	return cmp.Or(f.Zone, time.UTC)
}

// Errorf makes an error that names the file and, when it is above zero, the line.
func (f File) Errorf(line int, format string, args ...any) error {
	if line <= 0 {
		return fmt.Errorf("%s: %w", f.Name, fmt.Errorf(format, args...))
	}
	return fmt.Errorf("%s:%d: %w", f.Name, line, fmt.Errorf(format, args...))
}

// Host is the machine that a node's sources read. Tests point its roots at fixtures.
type Host struct {
	Node string
	// Proc and Sys are where /proc and /sys are.
	Proc, Sys string
}

// Collected is a Sink that keeps all it is given.
type Collected struct {
	Events   []event.Event
	Problems []error
}

// Emit keeps the event.
func (c *Collected) Emit(e event.Event) { c.Events = append(c.Events, e) }

// Problem keeps the problem.
func (c *Collected) Problem(err error) { c.Problems = append(c.Problems, err) }

// Flag is the value of a signal that is either true or false.
func Flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

// Unread is a format that is known and not read. Its error names it, and gives advice.
func Unread(name, advice string, recognise func(head []byte) bool) Format {
	return Format{Name: name, Recognise: recognise, Read: func(_ io.Reader, file File, _ Sink) error {
		return file.Errorf(0, "this is %s, a format that jobwatch does not read: %s", name, advice)
	}}
}
