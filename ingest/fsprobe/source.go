// Package fsprobe times a metadata operation on any file system, and reads its free space.
// A file system that hangs holds one thread, however long it hangs, and delays no other.
package fsprobe

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/mounts"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// pollWait is how long a poll waits for the probes that it started.
const pollWait = time.Second

// Source probes this host's file systems.
type Source struct {
	settings  Settings
	mountinfo string
	measure   func(target) (event.Values, error)
	// probes holds the latest probe of each device.
	probes map[string]*probe
}

type probe struct {
	// unanswered is when the current run of unanswered probes began. An I/O error counts as no answer.
	unanswered time.Time

	// The rest may be read once done is closed.
	done  chan struct{}
	took  time.Duration
	space event.Values
	err   error
}

// New returns the host's source.
func New(s Settings, host ingest.Host) *Source {
	return &Source{settings: s, mountinfo: filepath.Join(host.Proc, "self/mountinfo"), measure: measure, probes: map[string]*probe{}}
}

// Name is "fs-probe".
func (*Source) Name() string { return "fs-probe" }

// Poll starts a probe on each file system that has none outstanding, and reports on all of them.
func (s *Source) Poll(ctx context.Context, _ time.Time, sink ingest.Sink) error {
	table, err := mounts.Read(s.mountinfo)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	targets := s.settings.targets(table)
	previous := maps.Clone(s.probes)
	// A probe that hangs on a file system since unmounted stays, so that it is not started twice.
	maps.DeleteFunc(s.probes, func(_ string, p *probe) bool { return p.finished() })
	if len(targets) == 0 {
		return ingest.ErrAbsent
	}
	var started []*probe
	for _, t := range targets {
		if s.probes[t.Device()] == nil {
			s.probes[t.Device()] = s.start(t, previous[t.Device()])
			started = append(started, s.probes[t.Device()])
		}
	}
	ctx, cancel := context.WithTimeout(ctx, pollWait)
	defer cancel()
	for _, p := range started {
		select {
		case <-p.done:
		case <-ctx.Done():
		}
	}
	for _, t := range targets {
		s.probes[t.Device()].report(t, previous[t.Device()], sink)
	}
	return nil
}

func (s *Source) start(t target, previous *probe) *probe {
	began := time.Now()
	p := &probe{unanswered: began, done: make(chan struct{})}
	if previous != nil && previous.broken() {
		p.unanswered = previous.unanswered
	}
	go func() {
		defer close(p.done)
		p.space, p.err = s.measure(t)
		p.took = time.Since(began)
	}()
	return p
}

func (p *probe) finished() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *probe) broken() bool { return p.err != nil && !isAnswer(p.err) }

func (p *probe) report(t target, previous *probe, sink ingest.Sink) {
	var values event.Values
	took := time.Since(p.unanswered)
	switch finished := p.finished(); {
	case finished && p.err == nil:
		values, took = slices.Clone(p.space), p.took
	case finished:
		sink.Problem(fmt.Errorf("probing %s: %w", t.folder, p.err))
		if !p.broken() {
			return
		}
	case previous != nil && previous != p && previous.err == nil:
		// This probe outlasted pollWait, as every probe of a slow file system does, so the previous result is reported.
		values, took = slices.Clone(previous.space), max(took, previous.took)
	}
	if t.timed {
		values.Set(event.FSProbe, took.Seconds())
	}
	if len(values) > 0 {
		values.Set(event.FSReadOnly, ingest.Flag(t.ReadOnly))
		values.Set(event.FSLocal, ingest.Flag(t.Local()))
		sink.Emit(event.Event{Type: event.TypeDevice, Device: t.Device(), Values: values})
	}
}

// measure runs lstat and statfs on a file system, and writes nothing. It blocks for as long as the file system hangs.
func measure(t target) (event.Values, error) {
	if t.timed {
		// A random name cannot be cached, so the file server itself has to answer "no such file".
		_, err := os.Lstat(path.Join(t.folder, ".jobwatch-probe-"+rand.Text()))
		if err != nil && !isAnswer(err) {
			return nil, err
		}
	}
	var stat syscall.Statfs_t
	err := syscall.Statfs(t.folder, &stat)
	for errors.Is(err, syscall.EINTR) {
		err = syscall.Statfs(t.folder, &stat)
	}
	if err != nil {
		return nil, err
	}
	var space event.Values
	if stat.Blocks > 0 {
		space.Set(event.FSSize, float64(stat.Blocks)*blockSize(&stat))
		space.Set(event.FSFree, float64(stat.Bavail)*blockSize(&stat))
	}
	// A file system that allocates inodes on demand reports a count of zero or of all ones.
	if stat.Files > 0 && stat.Ffree <= stat.Files {
		space.Set(event.FSInodes, float64(stat.Files))
		space.Set(event.FSFreeInodes, float64(stat.Ffree))
	}
	return space.Possible(), nil
}

// isAnswer reports whether an error, such as "permission denied", shows that the file system did answer.
func isAnswer(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, errors.ErrUnsupported)
}

// Settings say which file systems to probe, besides the network ones in the mount table.
type Settings struct {
	// Disabled turns off the probe, and the readings of free space.
	Disabled bool `yaml:"disabled"`
	// Paths are folders to probe, on file systems of any type.
	Paths []string `yaml:"paths"`
	// Ignore lists mount points to leave alone. * matches within one part of a path.
	Ignore []string `yaml:"ignore"`
}

// Validate checks the paths and patterns.
func (s Settings) Validate() error {
	if slices.ContainsFunc(s.Paths, func(name string) bool { return !path.IsAbs(name) }) {
		return errors.New("paths must each start with /")
	}
	for _, pattern := range s.Ignore {
		if _, err := path.Match(pattern, ""); err != nil || !path.IsAbs(pattern) {
			return errors.New("ignore must list mount points or patterns, such as /mnt/*")
		}
	}
	return nil
}

// target is one file system, and the folder through which it is asked.
type target struct {
	mounts.Mount
	folder string
	// timed is false for a disk of which only the free space is wanted.
	timed bool
}

// targets lists each file system once.
func (s Settings) targets(table mounts.Table) []target {
	var all []target
	positions := map[string]int{}
	add := func(t target) {
		identity := t.ID + " " + t.Source
		for _, key := range []string{t.Device(), identity} {
			if i, seen := positions[key]; seen {
				all[i].ReadOnly = all[i].ReadOnly && t.ReadOnly
				return
			}
		}
		positions[t.Device()], positions[identity], all = len(all), len(all), append(all, t)
	}
	for _, name := range s.Paths {
		folder := table.Resolve(name)
		m := table.Holding(folder)
		if m.Type == "" || m.Type == "autofs" {
			m = mounts.Mount{ID: folder, Point: folder}
		}
		add(target{m, folder, true})
	}
	automounters := map[string]bool{}
	for _, m := range table {
		automounters[m.Point] = m.Type == "autofs"
	}
	for _, m := range table {
		ignored := slices.ContainsFunc(s.Ignore, func(pattern string) bool { ok, _ := path.Match(pattern, m.Point); return ok })
		// Automounted folders are skipped, because probing them would keep them mounted for ever.
		if (m.Network() || m.Disk()) && !ignored && !automounters[path.Dir(m.Point)] {
			add(target{m, m.Point, m.Network()})
		}
	}
	return all
}
